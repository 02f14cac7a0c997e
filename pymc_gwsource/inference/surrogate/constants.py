"""The numbers that decide how the surrogate method spends its runs, with their reasons."""

# The design

#: Prior draws run first, for each input that varies, and the fewest of them. More would only
#: delay the search, whose runs are better placed.
FIRST_RUNS_PER_INPUT, FEWEST_FIRST_RUNS = 2, 12
#: Runs in a round, unless there are over twice as many inputs. Small rounds waste the fewest.
BATCH = 6
#: After this many rounds in a row of mostly failing runs, the posterior lies where they fail.
FAILING_ROUNDS = 3

# The search

#: Prior draws from which to optimise in each round: half at random, half the best of `SCREENED`.
STARTS, SCREENED = 8, 100
#: Optima that are examined in a round. They take most of its time.
MOST_PEAKS = 5
#: Optima closer than this, in standard deviations, are one peak.
SAME_PEAK = 3.0
#: The guide's error is taken as this many times its own estimate, which is too low off its runs.
CAUTION = 2.0
#: A peak is known once that error, squared and summed in units of the noise, is below this.
#: Posterior draws then make a better design than its normal approximation does.
KNOWN_DOUBT = 10.0
#: A setting of the switches is given up once it is short of mattering by this many times what its
#: evidence changed in either of the last two rounds, and by as many log units besides.
HOPELESS = 5.0

# Other modes

#: A peak within this many log units of the largest (a weight of 0.25%) is sampled. It is a rival,
#: and gets runs, until the doubt there is below `SETTLED_DOUBT`.
RIVAL_MARGIN, SETTLED_DOUBT = 6.0, 0.5
#: Stations along all position-like unknowns together, and the fewest and most along any one.
STATIONS, FEWEST_STATIONS, MOST_STATIONS = 24, 6, 10
#: Rounds for following them. A mirror seldom takes over six.
MIRROR_ROUNDS = 9

# The surrogate that is sampled

#: It learns from runs whose predictions lie this near a peak's, in root mean square units of the
#: noise, and from at least this many runs for each input. Distant runs would only blur it.
NEAR, NEAR_RUNS_PER_INPUT = 4.0, 6
#: The forecast variance of the log importance weights at which to check, at first and after a
#: check has failed. A pass needs 0.04, and a failure costs as many runs as five rounds.
WORTH_CHECKING, WORTH_CHECKING_AGAIN = 0.03, 0.02

# The chains

#: Chains this far from converged will do for a check, which may well fail.
ROUGH_RHAT = 1.1
#: Chains with fewer effective draws than this share tend to pass while they slight a long tail.
AMPLE_ESS_SHARE = 0.2
#: Chains that do not converge are extended by this many times their length, at this acceptance.
EFFORTS = ((1, 0.9), (1, 0.95), (2, 0.95), (2, 0.97), (4, 0.98))
#: A path that meets a hard constraint is rejected however short its steps, so less is asked then.
WALL_ALLOWANCE = 0.2
