"""The runs behind docs/results.md. A study is a list of experiments; each gives one CSV row."""

import contextlib
import hashlib
import io
import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import baselines
import eril
from benchmarks import tasks
from benchmarks.ablations import ABLATIONS, STABILISERS
from envs import control
from harness import agents
from harness.cli.train import METHODS
from harness.config import override_defaults
from harness.hyperparameters import FOR_LEARNED_REWARDS, PAPER, TRPOConfig
from harness.run import Run

SEEDS, EXTENSION_SEEDS = (300, 301, 302), (200, 201, 202)  # no setting was chosen on these
MILESTONES = (10_000, 20_000, 50_000)  # a run's policy at such a step is a shorter run's result
IMITATORS = ("eril", "gail", "airl")
EPISODES = (1, 4, 11, 25)  # Fig. 1
TRAJECTORIES = (5, 20, 100)  # Fig. 2, which has 20 epochs. A trajectory is 50 steps
CURVE_EVERY = 10_000
CACHE = Path("results/runs")  # of ERIL runs, whose rewards the `reuse` study trains on


@dataclass(frozen=True)
@override_defaults(cloning_weight=1.0, std=0.4, kappa=0.01, eta=0.05, gamma=0.98, penalty=1.0)
@override_defaults(inverse_updates=25, updates_per_step=0.4, batch_size=128, expert_share=0.125)
class HumanoidConfig(eril.Config):
    noiseless_share, distillation_steps = 0, 0


VARIANTS: dict[str, dict[str, Any]] = {
    "default": {},
    "paper": PAPER | {"make_discriminator": baselines.PaperDiscriminator},
    "humanoid": {"config_class": HumanoidConfig},
    **ABLATIONS,
    **{f"{n} trajectories": {"steps_per_epoch": 50 * n} for n in TRAJECTORIES},
}


class Experiment(NamedTuple):
    env: str
    method: str = "eril"
    variant: str = "default"
    episodes: int = 4
    steps: int = 100_000
    teacher: str = "bundled"  # or the name of a directory of demonstrations
    seed: int = 0

    @property
    def is_extension(self) -> bool:
        return self.method in ("model_based", "states_only") or self.variant == "humanoid"

    @property
    def published_seeds(self) -> tuple[int, ...]:
        return EXTENSION_SEEDS if self.is_extension else SEEDS

    @property
    def eval_episodes(self) -> int:
        return 50 if self.is_extension else 20


CLASSIC = ("Pendulum-v1", "InvertedPendulum-v5", "MountainCarContinuous-v0", "CartPole-v1")
UNSEEN = sorted(path.stem for path in tasks.EXPERTS.glob("*.npz"))
ONLY_IN_FILES = ("HalfCheetah-fast", "Hovercraft", "Hovercraft-subsampled", "Humanoid")
MODEL_TASKS = (*tasks.ROBOTS, *UNSEEN, *ONLY_IN_FILES[:2])
REUSE_STEPS = dict(zip(tasks.ROBOTS, (700_000, 1_000_000, 700_000, 1_000_000), strict=True))
STUDIES = {
    "one": [Experiment(env, episodes=1) for env in tasks.ROBOTS],
    "four": [Experiment(env) for env in tasks.ROBOTS],
    "many": [Experiment(env, episodes=25) for env in tasks.ROBOTS],
    "classic": [Experiment(env) for env in (*CLASSIC, "Lander-v0", "Car-v0")],
    "unseen": [Experiment(name) for name in UNSEEN],
    "model": [Experiment(env, "model_based", steps=25_000) for env in MODEL_TASKS],
    "states": [Experiment(env, "states_only") for env in (*tasks.ROBOTS, "Hovercraft")]
    + [Experiment(env, "states_only", steps=25_000) for env in ("Pendulum-v1", "Hovercraft")],
    "humanoid": [Experiment("Humanoid", variant="humanoid", episodes=7, steps=300_000)],
    "files": [],  # one experiment for each file in --demos
    "ablation": [Experiment("Walker2d-v5", "eril", name, 4, 50_000) for name in ABLATIONS],
    "stability": [
        Experiment(env, "eril", name, 4, 10_000)
        for env in ("Hopper-v5", "Ant-v5", "Hovercraft-subsampled")
        for name in STABILISERS
    ],
    "precision": [
        Experiment("Hovercraft", "eril", name, 4, 10_000)
        for name in ("no absorbing states", "no distillation of b", "no noiseless steps")
    ],
    "curves": [Experiment(env, method) for env in tasks.ROBOTS for method in IMITATORS],
    "paper": [Experiment(env, variant="paper", steps=20_000) for env in tasks.ROBOTS],
    "reuse": [
        Experiment(env, "trpo", "learned reward", steps=steps)
        for env, steps in (REUSE_STEPS | {"Gridworld-v0": 300_000, "Hovercraft": 300_000}).items()
    ],
    "fig1": [
        Experiment(env, method, episodes=n)
        for env in tasks.ROBOTS
        for method in IMITATORS
        for n in EPISODES
    ],
    "fig2": [
        Experiment(env, method, f"{n} trajectories", 25, 20 * 50 * n)
        for env in tasks.ROBOTS
        for method in IMITATORS
        for n in TRAJECTORIES
    ],
}


def list_experiments(
    study: str, directory: Path | None, seeds: Sequence[int] | None, quick: bool = False
) -> list[Experiment]:
    """Return a study's experiments, on `directory`'s files if given. `quick` quarters the steps."""
    experiments = STUDIES[study]
    if directory:
        names = sorted(path.stem for path in directory.glob("*.npz"))
        experiments = [Experiment(name) for name in names] if study == "files" else experiments
        experiments = [e for e in experiments if e.env.removesuffix("-v5") in names]
    else:
        experiments = [e for e in experiments if e.env not in ONLY_IN_FILES]
    teacher = directory.name if directory else "bundled"
    return [
        e._replace(steps=e.steps // 4 if quick else e.steps, teacher=teacher, seed=seed)
        for e in experiments
        for seed in seeds or e.published_seeds[: 1 if quick else None]
    ]


def hash_source() -> str:
    """Return a hash of the code that trains and scores."""
    root = Path(eril.__file__).parent
    patterns = ("*.py", "envs/**/*.py", "harness/*.py", "benchmarks/*.py")
    paths = sorted(path for pattern in patterns for path in root.glob(pattern))
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()[:8]


def get_cache_path(experiment: Experiment) -> Path:
    return CACHE / "-".join(map(str, (hash_source(), *experiment)))


def train_imitator(
    experiment: Experiment, directory: Path | None
) -> tuple[agents.Agent, dict[int, float | None]]:
    """Return the agent, and its scores at the `MILESTONES` if it is ERIL's default."""
    _, train, config_class = METHODS[experiment.method]
    demos = tasks.load_demos(experiment.env, experiment.episodes, experiment.seed, directory)
    variant = VARIANTS[experiment.variant]
    components = {key: value for key, value in variant.items() if key.startswith("make_")}
    settings = {key: value for key, value in variant.items() if key not in components}
    config_class = settings.pop("config_class", config_class)
    settings.setdefault("final_eval_episodes", experiment.eval_episodes)
    has_curve = experiment._replace(teacher="bundled", seed=0) in STUDIES["curves"]
    settings["eval_every"] = CURVE_EVERY if has_curve else max(experiment.steps, 1)
    config = config_class(seed=experiment.seed, steps=experiment.steps, **settings)
    scores = {}

    def score_milestone(run: Run, *_: Any) -> None:
        if run.env_steps in MILESTONES:
            scores[run.env_steps] = run.normalise(run.evaluator.evaluate(run.policy).mean)

    is_default = experiment[1:4] == ("eril", "default", 4)
    components |= {"callback": score_milestone} if is_default else {}
    agent = train(
        tasks.make_env(demos), demos, config, **components, eval_env=tasks.make_env(demos)
    )
    if is_default:
        CACHE.mkdir(parents=True, exist_ok=True)
        agents.save(get_cache_path(experiment), agent)
    return agent, scores


def train_on_saved_reward(experiment: Experiment, directory: Path | None) -> agents.Agent:
    """Train TRPO from random weights on the transferable reward of ERIL's default run."""
    first_stage = experiment._replace(method="eril", variant="default", steps=100_000)
    if not (get_cache_path(first_stage) / "result.json").exists():
        train_imitator(first_stage, directory)
    source = agents.load(get_cache_path(first_stage))
    env = control.make(source.policy.env_id, source.policy.env_kwargs)
    steps, std = experiment.steps, 0.3 if experiment.env == "Ant-v5" else 0.5  # as for its expert
    config = TRPOConfig(seed=experiment.seed, steps=steps, eval_every=steps, std=std)
    config = replace(config, final_eval_episodes=experiment.eval_episodes, **FOR_LEARNED_REWARDS)
    return baselines.train_trpo(env, None, config, reward=source)


def run_experiment(experiment: Experiment, directory: Path | None) -> dict[str, Any]:
    """Train and score one experiment, and return its row."""
    scores: dict[int, float | None] = {}
    with contextlib.redirect_stderr(io.StringIO()):  # so that workers draw no progress bars
        if experiment.method == "trpo":
            agent = train_on_saved_reward(experiment, directory)
        else:
            agent, scores = train_imitator(experiment, directory)
    result = agent.result
    values = {"bc_score": result["bc_score"], "score": result["score"]}
    values |= {f"score_{steps}": scores.get(steps) for steps in MILESTONES}
    values["g_size"] = result["progress"][-1].get("g_size")
    row = {key: "" if value is None else round(value, 3) for key, value in values.items()}
    curve = [round(point["score"] or 0, 2) for point in result["progress"]]
    row["curve"] = json.dumps(curve, separators=(",", ":"))
    return experiment._asdict() | row | {"code": hash_source()}
