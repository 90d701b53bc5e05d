"""fsreg as a method of the protocol, with no tuning."""

import time
from dataclasses import dataclass, field
from tempfile import TemporaryDirectory

import fsreg
from benchmarks.tables.protocol import ASKED
from fsreg.datamodules import Table


@dataclass
class Product:
    """Keeps the CPU seconds and the results of each fit."""

    config: str = "table_nggp"
    init_from: str | None = None
    seconds: list = field(default_factory=list)
    results: list = field(default_factory=list)

    def fit(self, rows, **options):
        data, start = Table.from_frame(rows, task_column="task", **options), time.process_time()
        with TemporaryDirectory() as folder:
            quiet = {"logger": False, "enable_progress_bar": False}
            self.results.append(fsreg.fit(self.config, data, run_dir=folder, init_from=self.init_from, **quiet))
            self.seconds.append(time.process_time() - start)
            return fsreg.load(self.results[-1]["checkpoint"])

    def __call__(self, case, training):
        in_time = {"time_column": case.time, "split": "task"} if case.mode == "first" else {}
        model = self.fit(training, categorical=case.categorical, **in_time)
        return lambda support, query: model.predict(support, support.y, query).quantile(ASKED).numpy()
