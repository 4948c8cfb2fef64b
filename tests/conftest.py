import matplotlib
from hypothesis import HealthCheck, Phase, settings

matplotlib.use("Agg")
settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=60,
    database=None,
    phases=[Phase.explicit, Phase.generate],  # shrinking a failing fit takes minutes
    suppress_health_check=list(HealthCheck),
)
settings.register_profile(
    "thorough",
    settings.get_profile("seeded"),
    derandomize=False,
    max_examples=1000,
    phases=list(Phase),
)
settings.load_profile("seeded")
