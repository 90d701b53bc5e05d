import pytest

from fsreg.cli import run
from fsreg.errors import InputError
from fsreg.runs.folder import RunFolder
from tests.helpers import QUICK


def test_another_data_seed_cannot_validate_on_training_objects(tmp_path, fake_data, no_figures):
    folder, data = RunFolder(tmp_path / "run"), [f"--data.path={fake_data}/pose", "--data.validation_objects=2"]
    brief = [*QUICK, "--trainer.max_steps=1", "--data.tasks_per_step=1", "--trainer.logger=false"]
    run(["fit", "--config=pose_dkt", f"--run_dir={folder.path}", *data, *brief])
    validate = ["validate", f"--ckpt_path={folder.best}", "--trainer.logger=false"]
    run([*validate, f"--run_dir={tmp_path}/same"])
    with pytest.raises(InputError, match="may have been trained on"):
        run([*validate, f"--run_dir={tmp_path}/other", "--data.seed=1"])
