"""Rounds of search, training and evaluation."""

from __future__ import annotations

import importlib.util
import random
import time
from collections.abc import Callable
from pathlib import Path

from .._agent.environment import Environment
from .._engine.engine import Engine
from .._errors import InputError, LoadError
from .._experiment.runs import Run
from .._search.built_in import AnyProblem
from . import hindsight, problems
from .evaluation import Evaluation, evaluations, results
from .experiment import Experiment, Variant, without_value
from .folder import Folder, Round, default_folder, read_json, write_json
from .lessons import Lesson, read_lessons, write_lessons
from .problems import Problems
from .raft import raft_lessons
from .results import Learned
from .retracing import Stop, retrace, scout
from .searching import searched_lessons
from .settings import Table


class Learning:
    """An experiment whose problems are loaded and whose arms are checked. No model is loaded until `run`."""

    def __init__(self, experiment: Experiment, progress: bool | None, say: Callable[[str], None]) -> None:
        self._experiment = experiment
        self._settings = experiment.settings
        self._progress = progress
        self._say = say
        needed = ["safetensors"] if self._settings.recipe == "verifier" else ["peft", "transformers"]
        missing = [name for name in needed if importlib.util.find_spec(name) is None]
        if missing:
            raise LoadError(f"learning needs {' and '.join(missing)}: run `pip install 'branchwise[learn]'`")
        self._evaluations, left_out = evaluations(experiment)
        if left_out:
            say(f"learn.data names no folder, so these tests are left out: {', '.join(left_out)}")
        self._tests = [Problems(test.place, test.task, experiment.base) for test in self._evaluations]
        for evaluation in self._evaluations:
            experiment.whole.changed(task=evaluation.task, arm=evaluation.arms).check()

        self._task = experiment.task_with(self._settings.train)
        rewards = {key: value for key, value in experiment.search_arm.items() if key in ("reward", "likelihood")}
        walks_routes = self._settings.is_retraced(1) or self._settings.hindsight
        self._training = Problems("[learn.train]", self._task, experiment.base, rewards if walks_routes else None)
        if self._settings.recipe != "raft":
            self._check_searches()
        elif "docs" not in self._task:
            raise InputError("the recipe `raft` needs task.docs, task.problems and learn.train.problems")

    def _check_searches(self) -> None:
        variant = self._on_training([0])
        variant.changed(arm=[self._experiment.arm_of_round(1)]).check()
        if self._settings.start is not None:
            variant.changed(arm=[self._experiment.search_arm]).check()
        if self._settings.hindsight:
            hindsight.check_task(self._training.all[0])
        if self._settings.is_retraced(1) and isinstance(self._training.all[0], Environment):
            raise InputError("learn.retrace needs a task that lists its actions for the model to score, not tools")
        if self._settings.grow:
            self._training.sizes()

    def run(self, out: Path | None) -> Learned:
        """Does what the folder still lacks."""
        plan = {"learn": self._settings.of_training(), "problems": self._training.identities}
        self._folder = default_folder(self._experiment.name, plan) if out is None else Folder(out)
        # A refusal should leave no folder behind.
        if self._folder.earlier_plan(plan) is None:
            problems.choose(self._training, self._tests, self._settings.overlap)
        with self._folder.locked():
            used = self._used_problems(self._folder.earlier_plan(plan))
            self._folder.begin(plan | {"used": used})
            dropped = len(self._training.all) - len(used)
            self._say(f"learning in {self._folder.path} from {len(used)} problems; {dropped} dropped as test problems")
            learned = self._run_verifier(used) if self._settings.recipe == "verifier" else self._run_rounds(used)
            self._folder.finish({"rounds": learned.rounds, "curve": learned.curve, "tests": learned.tests})
        return learned

    def _used_problems(self, earlier: Table | None) -> list[int]:
        if earlier is None:
            return problems.choose(self._training, self._tests, self._settings.overlap)
        advice = "They were not tests when this folder was begun, so begin another"
        problems.check_apart(self._training, earlier["used"], self._tests, advice)
        return list(earlier["used"])

    def _run_verifier(self, used: list[int]) -> Learned:
        """The model stays as it is, so each arm runs once, after the training."""
        from .verifier import learn_verifier

        this = self._folder.round(1)
        seed = self._settings.seed
        variant = self._searching(used, without_value(self._experiment.search_arm), seed)
        counts = {"round": 1} | learn_verifier(variant, this, seed, self._progress, self._say)
        if not this.trained.exists():
            return Learned(self._folder.path, None, [counts], [], {})
        self._folder.publish(this.adapter)
        tests = {}
        for test in self._evaluations:
            variant = self._experiment.whole.changed(task=test.task, arm=test.arms).with_adapter(this.adapter)
            tests[test.name] = results(variant.run(self._folder.test(test.name), self._progress))
        curve = tests.pop(None)
        return Learned(
            self._folder.path, self._folder.adapter, [counts], curve, {str(name): rows for name, rows in tests.items()}
        )

    def _run_rounds(self, used: list[int]) -> Learned:
        main, *further = self._evaluations
        # On resuming, this also refuses a model or a task that has changed.
        run = self._evaluate(main, 0, None)
        if "model" not in run.info["models"]:
            raise InputError("no arm on [task] uses the model that is trained")
        self._model: Table = run.info["models"]["model"]
        last = None
        adapters: dict[int, Path | None] = {0: None}
        rounds = []
        for this in map(self._folder.round, range(1, self._settings.rounds + 1)):
            this.folder.mkdir(parents=True, exist_ok=True)
            if not this.searched.exists():
                self._gather(this, last, problems.of_round(self._training, used, self._settings, this.number))
            counts = {"round": this.number} | read_json(this.searched)
            if counts["lessons"]:
                if not this.trained.exists():
                    self._train(this, last)
                if last is not None:
                    last.checkpoint.unlink(missing_ok=True)
                last = this
                adapters[this.number] = this.adapter
                counts |= read_json(this.trained)
                run = self._evaluate(main, this.number, this.adapter)
            rounds.append(counts)
        if last is None:
            return Learned(self._folder.path, None, rounds, results(run), {})
        self._folder.publish(last.adapter)
        tests = {}
        for test in further:
            for number in sorted((adapters.keys() - {last.number}) & set(test.rounds)):
                self._evaluate(test, number, adapters[number])
            tests[str(test.name)] = results(self._evaluate(test, last.number, last.adapter))
        return Learned(self._folder.path, self._folder.adapter, rounds, results(run), tests)

    def _gather(self, this: Round, last: Round | None, positions: list[int]) -> None:
        started = time.monotonic()
        rng = random.Random(f"{self._settings.seed} lessons {this.number}")
        counts: Table = {}
        if self._settings.recipe == "raft":
            docs, questions = (self._experiment.locate(self._task[key]) for key in ("docs", "problems"))
            with self._engine(None) as engine:
                trees = raft_lessons(docs, questions, positions, engine, self._settings, rng)
        else:
            trees, counts = self._search(this, last, positions, rng)
        write_lessons(this.lessons, trees)
        counts |= {"problems": len(positions), "lessons": sum(map(len, trees))}
        write_json(this.searched, counts | {"search_seconds": time.monotonic() - started})
        self._say(f"round {this.number}: " + ", ".join(f"{count} {name}" for name, count in counts.items()))

    def _search(
        self, this: Round, last: Round | None, positions: list[int], rng: random.Random
    ) -> tuple[list[list[Lesson]], Table]:
        settings = self._settings
        adapter = None if last is None else last.adapter
        arm = self._experiment.arm_of_round(this.number)
        variant = self._searching(positions, arm if last else without_value(arm), rng.getrandbits(32))
        variant = variant.with_adapter(adapter)
        posed = [self._training.all[at] for at in positions]
        if settings.is_retraced(this.number):
            routes = list(scout(variant, settings))
            counts = {"searches": len(routes), "solved": sum(map(bool, routes))}
        elif settings.hindsight:
            posed, routes, counts = self._in_hindsight(variant.changed(trees="path"), this, posed)
        else:
            this.migrate_search()
            trees, searches, solved = searched_lessons(variant, this.search, settings, rng, self._progress)
            return trees, {"searches": searches, "solved": solved}
        with self._engine(adapter) as engine:
            trees = retrace(posed, routes, engine, settings, rng)
        return trees, counts | {"states": sum(map(len, routes))}

    def _in_hindsight(
        self, variant: Variant, this: Round, posed: list[AnyProblem]
    ) -> tuple[list[AnyProblem], list[list[Stop]], Table]:
        run = variant.run(this.search, self._progress)
        # With less of its goal, a training problem may have become a test problem.
        kept = [found for found in hindsight.in_hindsight(run, posed) if not problems.is_in(found.problem, self._tests)]
        counts = {"searches": len(run.rows), "solved": sum(row["solved"] for row in run.rows)}
        counts["relabelled"] = sum(found.is_relabelled for found in kept)
        return [found.problem for found in kept], [found.route for found in kept], counts

    def _searching(self, positions: list[int], arm: Table, seed: int) -> Variant:
        return self._on_training(positions).changed(arm=[arm], seeds=[seed], trees="full", tokens=None)

    def _on_training(self, positions: list[int]) -> Variant:
        task = {key: value for key, value in self._task.items() if key != "limit"}
        return self._experiment.whole.changed(task=task).on(self._training.loaded(positions))

    def _engine(self, adapter: Path | None) -> Engine:
        found = {key: self._model[key] for key in ("name", "revision", "device", "date")}
        return Engine(**self._experiment.table["model"] | found | {"adapter": adapter})

    def _train(self, this: Round, last: Round | None) -> None:
        from .training import free_memory, on_device, train

        def say(text: str) -> None:
            self._say(f"round {this.number}: {text}")

        model = self._model | {"threads": self._experiment.table["model"].get("threads")}
        arm = self._experiment.search_arm if self._settings.recipe == "search" else self._evaluations[0].arms[0]
        usage_file = self._on_training([0]).changed(arm=[arm]).checked().usage_file()
        with on_device(model["device"]):
            counts = train(read_lessons(this.lessons), model, self._settings, this, last, usage_file, say)
        write_json(this.trained, counts)
        say(f"{counts['steps']} steps on {counts['tokens']} tokens, mean loss {counts['policy_loss']:.3f}")
        free_memory()

    def _evaluate(self, evaluation: Evaluation, number: int, adapter: Path | None) -> Run:
        variant = evaluation.variant(self._experiment, number, adapter)
        run = variant.run(self._folder.test(evaluation.name), self._progress)
        rows = [row for row in results(run) if (row["round"] or 0) == number]
        solved = ", ".join(f"{row['arm']} {row['solved']}/{row['problems']}" for row in rows)
        self._say(f"round {number} on {evaluation.place}: {solved}")
        return run
