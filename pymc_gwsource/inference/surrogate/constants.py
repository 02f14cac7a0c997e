"""The numbers that decide how the surrogate method spends its runs, with their reasons."""

# The design

#: Prior draws run first, for each input that varies, and the fewest of them.
FIRST_RUNS_PER_INPUT, FEWEST_FIRST_RUNS = 4, 12
#: Runs in a round, unless there are over twice as many inputs. Small rounds waste the fewest.
BATCH = 6
#: After this many rounds in a row of mostly failing runs, the posterior lies where they fail.
FAILING_ROUNDS = 3

# The search

#: Prior draws from which to optimise in each round: half at random, half the best of `SCREENED`.
STARTS, SCREENED = 16, 100
MOST_PEAKS = 8
#: Optima closer than this, in standard deviations, are one peak.
SAME_PEAK = 3.0
#: A peak is known once the guide's squared error there sums to less than this, in units of the
#: noise. Posterior draws then make a better design than its normal approximation does.
KNOWN_DOUBT = 1.0
#: A setting of the switches is given up once it is short of mattering by this many times what its
#: evidence changed in either of the last two rounds, and by as many log units besides.
HOPELESS = 5.0

# Other modes

#: A peak is a rival while it could come within this many log units of the largest (a weight of
#: 0.25%), and the guide's doubt there is above `SETTLED_DOUBT`.
RIVAL_MARGIN, SETTLED_DOUBT = 6.0, 0.5
#: Runs for the look along position-like unknowns, and the fewest and most for any one of them.
MIRROR_RUNS, FEWEST_STATIONS, MOST_STATIONS = 24, 6, 10

# The surrogate that is sampled

#: It learns from runs whose predictions lie this near a peak's, in root mean square units of the
#: noise, and from at least this many runs for each input. Distant runs would only blur it.
NEAR, NEAR_RUNS_PER_INPUT = 4.0, 6
#: The variance of the log importance weights below which a check is worth its runs, at first and
#: after one has failed. A pass needs about 0.04, but each batch also improves the surrogate.
WORTH_CHECKING, WORTH_CHECKING_AGAIN = 0.1, 0.06
FIRST_HEAT = 3.0

# The chains

#: Chains this far from converged will do for a check, which may well fail.
ROUGH_RHAT = 1.1
#: Chains with fewer effective draws than this share tend to pass while they slight a long tail.
AMPLE_ESS_SHARE = 0.2
#: Chains that do not converge are extended by this many times their length, at this acceptance.
EFFORTS = ((1, 0.9), (1, 0.95), (2, 0.95), (2, 0.97), (4, 0.98))
