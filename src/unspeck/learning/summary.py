"""A fitted corruption law, in users' units."""

import numpy as np

from unspeck.data.census import Corruption, Histogram
from unspeck.data.scaling import Scaling
from unspeck.learning.law import FIRST_HIT, KINDS, CorruptionLaw


def summarise(law: CorruptionLaw, scaling: Scaling) -> Corruption:
    rates, lower, upper = (table.cpu().double().numpy() for table in (law.rates, law.lower, law.upper))
    origin = scaling.centre[:, None] * (np.arange(rates.shape[1]) < FIRST_HIT)
    edges = np.stack([lower, upper]) * scaling.unit[:, None] + origin
    edges[np.abs(edges) < 1e-6 * np.abs(origin)] = 0  # float32 would report a level of 0 as 6.1e-05
    tables = (*edges, rates)
    parts = zip(*(np.split(table, np.cumsum(list(KINDS.values()))[:-1], axis=1) for table in tables), strict=True)
    whole_pixels = float(law.together[1:].sum()) if len(rates) > 1 else 0.0
    return Corruption({kind: Histogram(*part) for kind, part in zip(KINDS, parts, strict=True)}, whole_pixels)
