"""Time to read an export, beside the time that pandas needs just to parse it.

Run: python benchmarks/reading.py
"""

import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import pymc_gwsource as gw


def export(rows, analytes, dates):
    """A long table with mixed units, a fifth of it non-detects."""
    rng = np.random.default_rng(0)
    sample = np.arange(rows) // analytes
    minutes = rng.integers(0, 30 * 365 * 1440, sample[-1] + 1)
    taken = pd.Timestamp("1990-01-01") + pd.to_timedelta(minutes, "min")
    results = pd.Series(rng.lognormal(2, 2, rows)).map("{:.4g}".format)
    return pd.DataFrame(
        {
            "Sample ID": "S" + pd.Series(sample).astype(str),
            "Well": "MW-" + pd.Series(sample % 500).astype(str),
            "Sample Date": taken.strftime(dates)[sample],
            "Analyte": "A" + pd.Series(np.arange(rows) % analytes).astype(str),
            "Result": results.mask(rng.random(rows) < 0.2, "<0.5"),
            "Units": rng.choice(["ug/L", "mg/L"], rows),
            "Qualifier": rng.choice(["", "J"], rows, p=[0.9, 0.1]),
            "Reporting limit": 0.5,
        }
    )


def cpu_seconds(function, *arguments, **options):
    times = []
    for _ in range(3):
        start = time.process_time()
        function(*arguments, **options)
        times.append(time.process_time() - start)
    return min(times)


def main():
    files = [
        (rows, analytes, dates, ".csv")
        for rows in (10**3, 10**4, 10**5, 10**6)
        for analytes, dates in ((20, "%Y-%m-%d %H:%M"), (1, "%Y-%m-%d %H:%M"), (1, "%d/%m/%Y"))
    ] + [(10**4, 20, "%Y-%m-%d %H:%M", ".xlsx")]
    print("| File | Rows | Analytes | Dates | pandas, s | `read_observations`, s | Ratio |")
    print("|---|--:|--:|---|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        for rows, analytes, dates, suffix in files:
            path, table = Path(folder, "export" + suffix), export(rows, analytes, dates)
            (table.to_csv if suffix == ".csv" else table.to_excel)(path, index=False)
            theirs = cpu_seconds(pd.read_csv if suffix == ".csv" else pd.read_excel, path)
            ours = cpu_seconds(gw.read_observations, path, analyte="A0", unit="mg/L")
            print(
                f"| {suffix} | {rows:,} | {analytes} | `{dates}` | {theirs:.3f} | {ours:.3f} "
                f"| {ours / theirs:.1f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
