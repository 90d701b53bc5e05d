"""What several targets and limits cost, against fitting each exact target alone."""

import numpy as np
import pandas as pd

from benchmarks.tables.protocol import ASKED, crps, folds, score


def together_over_alone(case, product, targets):
    """Each target's CRPS in a model of all `targets`, over that in its own, where the others are no inputs."""
    scores = []
    for training, episodes in folds(case):
        options = {"categorical": case.categorical}
        options |= {"time_column": case.time, "split": "task"} if case.mode == "first" else {}
        support, query = (pd.concat([pair[side].assign(task=i) for i, pair in enumerate(episodes)]) for side in (0, 1))
        together = product.fit(training, target=targets, **options).predict_table(support, query, quantiles=ASKED[:-2])
        for name in targets:
            model = product.fit(training, target=name, ignore=[other for other in targets if other != name], **options)
            alone, known = model.predict_table(support, query, quantiles=ASKED[:-2]), query[name].notna().to_numpy()
            both = (together.filter(regex=rf"^{name}_q\d"), alone.filter(regex=r"^q\d"))
            scores.append([name, *(crps(q.to_numpy()[known].T, query[name].to_numpy()[known]) for q in both)])
    totals = pd.DataFrame(scores, columns=["target", "together", "alone"]).groupby("target").sum()
    return totals.together / totals.alone


def censored_over_exact(case, product, limit):
    """The CRPS against the true values when those under `limit` are written as limits, over that of an exact run.

    Also the predicted and the true share below the limit.
    """
    shares = []

    def written(rows):
        return rows.assign(y=rows.y.astype(str).where(rows.y >= limit, f"<{limit}"))

    def censored(case, training):
        model = product.fit(written(training), categorical=case.categorical)

        def predict(support, query):
            prediction = model.predict(support, written(support).y, query)
            shares.append([prediction.cdf(limit).mean().item(), (case.frame.y[query.index] < limit).mean()])
            return prediction.quantile(ASKED).numpy()

        return predict

    return score(case, censored)["crps"] / score(case, product)["crps"], *np.mean(shares, 0)
