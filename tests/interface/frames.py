"""A frame such as users have: numbers with gaps, text, categories and dates."""

import numpy as np
import pandas as pd


def customers(rows, seed):
    random = np.random.default_rng(seed)
    plan, calls = random.choice(["basic", "plus", "max"], rows), random.gamma(2, 2, rows).round(3)
    columns = {
        "plan": pd.Categorical(plan),
        "calls": calls,
        "age": np.where(random.random(rows) < 0.1, np.nan, random.integers(18, 90, rows)),
        "town": random.choice(["Ayr", "Bath", None], rows),
        "since": pd.Timestamp("2020-01-01") + pd.to_timedelta(random.integers(0, 900, rows), "D"),
        "churned": np.where(calls + 2 * (plan == "basic") + random.normal(size=rows) > 5, "yes", "no"),
    }
    return pd.DataFrame(columns, index=random.permutation(rows))
