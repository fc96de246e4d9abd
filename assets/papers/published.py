"""Figures that others reported, to stand beside ours."""

# The KPER paper's Tables III to VIII, in percent. For each data set, those of the metrics that it gives.
DATA_SETS = ("lastfm", "book-crossing", "mind", "dianping")
METRICS = ("recall_at_10", "precision_at_10", "auc", "psr_at_10")
_KPER = """
bpr         13.11  3.12 79.49  9.57 |  2.01  0.48 65.12  1.54 |  4.11  0.81 93.85  2.90 | 10.02  2.44 81.81  8.62
nfm          7.15  1.64 80.09  4.99 |  4.65  1.00 73.75  3.69 |  4.80  0.97 94.69  3.20 | 12.37  2.82 87.26 10.33
lightgcn    18.90  4.61 84.10 12.05 |  5.75  1.38 67.02  4.24 |  4.93  0.99 93.70  3.31 | 14.56  3.50 82.98 12.89
cke         12.08  2.85 83.36  9.85 |  1.70  0.42 64.40  1.37 |  3.36  0.67 94.33  2.41 | 11.30  2.77 83.14  9.65
ripplenet   11.71  2.79 81.00  7.62 |  4.98  1.11 71.44  3.81 |  4.20  0.87 94.68  2.77 | 12.58  2.81 85.54 11.36
kgat        10.25  2.50 83.38  7.92 |  2.82  0.57 71.19  1.98 |  2.72  0.54 94.78  2.02 | 16.11  3.87 87.22 14.21
ckan        12.66  3.10 83.86  9.51 |  3.06  0.80 74.63  2.46 |  4.95  0.98 93.25  3.30 | 15.81  3.70 87.77 14.19
cgkgr       12.19  2.87 82.52  8.65 |  6.12  1.33 75.73  4.37 |  4.94  0.99 95.26  3.33 | 15.90  3.59 89.58 13.93
metakg       6.87  1.77 84.24  6.02 |  3.17  0.48 71.13  3.09 |  2.33  0.46 93.50  1.74 |  6.25  1.25 86.65  5.84
kgpl        19.75  4.70 84.40 13.43 |  6.43  1.38 73.64  4.65 |  4.75  0.95 94.46  3.26 | 13.67  2.92 84.43 12.59
kper-paper  20.52  4.96 87.45 14.15 |  7.27  1.58 78.94  5.27 |  4.99  1.00 94.82  3.37 | 18.70  4.03 89.03 16.74
random-seeds              18.94  4.49 |  3.16  0.84 |  3.07  0.79 | 17.25  3.88
k-means-seeds             19.66  4.31 |  4.77  1.08 |  4.42  0.98 | 18.86  3.89
all-seeds                 20.06  4.78 |  4.59  1.10 |  3.04  0.72 | 16.93  3.72
probe-interactions        19.71  4.54 |  3.36  0.78 |  4.75  0.85 | 16.62  3.53
probe-graph               18.59  4.22 |  3.28  0.80 |  4.96  0.91 | 17.83  3.52
no-interaction-attention  18.64  4.35 |  7.16  1.45 |  4.47  0.95 | 13.15  3.63
no-graph-attention        17.49  4.20 |  6.49  1.27 |  4.68  0.96 | 16.02  3.58
no-referencing            19.10  4.34 |  2.90  0.72 |  3.20  0.78 | 15.47  3.60
l-8                       19.58  4.25 |  7.27  1.58 |  4.99  1.00 | 18.11  3.89
l-16                      20.52  4.96 |  6.14  1.12 |  4.86  0.96 | 18.70  4.03
l-32                      19.40  4.51 |  7.19  1.42 |  4.14  0.71 | 17.36  3.79
k-0                       16.36  3.94 |  4.05  1.10 |  4.24  0.73 | 15.38  3.14
k-1                       19.41  4.25 |  6.49  1.41 |  4.99  1.00 | 18.70  4.03
k-2                       20.52  4.96 |  7.27  1.58 |  4.64  0.96 | 18.46  3.90
k-3                       18.93  4.05 |  5.93  1.30 |  4.68  0.85 | 18.25  4.01
"""
KPER = dict(line.split(maxsplit=1) for line in _KPER.strip().splitlines())

# RMSE on the AGNN authors' own ML-100K splits, by kind of split. Their code ran seven epochs, and picks its epoch on
# the test rows; it does not run on new items.
AGNN = {
    "AGNN, the authors' code, on their splits": {"clicks": 0.933, "users": 1.019},
    "Biases, on their splits": {"clicks": 0.943, "users": 1.019, "items": 1.092},
}


def of_kper(data_set: str, entry: str, metric: str) -> float | None:
    figures = KPER[entry].split("|")[DATA_SETS.index(data_set)].split() if entry in KPER else []
    return dict(zip(METRICS, map(float, figures), strict=False)).get(metric)
