"""The benchmark command at a tiny scale, and the work that a warm run of its models may cost."""

import re

import numpy as np
import pytest
from conftest import SIMULATED

from benchmarks import answers, probes, runtimes, workloads
from benchmarks.command import main
from benchmarks.contest import Absent, Clock, Runner, contest, take_turns
from benchmarks.figures import Figure, Goal

import circle_models
from models import f32, graph, i8, i64, session

TIME = re.compile(r"\d (s|ms|µs) |as fast|a second")
SLOW_TO_GROW = ("forest", "deep_forest", "multiclass")


def run_command(folder, *arguments):
    """The exit status, and the table's rows."""
    status = main(["--scale", "0.0002", "--threads", "1", "--out", str(folder), *arguments])
    lines = (folder / "results.md").read_text(encoding="utf-8").splitlines()
    return status, [line for line in lines if line.startswith("| ") and line[2].isalpha()][1:]


def save_model(folder, name, source):
    (folder / name).mkdir(parents=True)
    (folder / name / "model.onnx").write_bytes(graph(source).SerializeToString())
    np.savez(folder / name / "inputs.npz", x=f32([[1, 2], [3, 4], [5, 6]]))


class TestCommand:
    def test_a_tiny_run_compares_and_writes_a_table(self, device, tmp_path, capsys):
        part = {"cpu": "cpu", "cuda": "gpu"}[device]
        names = ["xgboost", "churn", "one_hot", "label_encoder"]
        status, rows = run_command(tmp_path, "--parts", part, "--workloads", *names)
        assert status == 0
        expected = ["Arrow", "1 row "] if device == "cpu" else ["OneHot", "LabelEncoder", "device"]
        for word in ["xgboost", "churn", *expected]:
            assert any(word in row and "absent" not in row for row in rows)
        timed = device == "cpu" or not SIMULATED
        assert any("a floor" in row for row in rows) != timed
        assert bool(TIME.search(capsys.readouterr().out)) == timed
        assert timed or not (tmp_path / "speed.png").exists()

    @pytest.mark.skipif(not probes.available(), reason="needs Linux's /proc")
    @pytest.mark.slow
    def test_memory_and_growth_are_measured_in_fresh_processes(self, tmp_path):
        arguments = "--parts", "memory", "scaling", "--workloads", "knn", "integer_keys"
        status, rows = run_command(tmp_path, *arguments)
        assert status == 0
        for word in ("knn, 20 rows", "× the time", "× the memory"):
            assert any(word in row for row in rows)

    def test_networks_are_measured_beside_the_runtime_of_their_format(self, tmp_path):
        save_model(tmp_path, "own", "g (float[N, 2] x) => (float[N, 2] y) { y = Neg(x) }")
        lite, x = tmp_path / "lite", f32([[1, -2]])
        lite.mkdir()
        content = circle_models.single("RELU", circle_models.fed(x)).tflite()
        (lite / "model.tflite").write_bytes(content)
        np.savez(lite / "inputs.npz", **{session(content, "cpu").get_inputs()[0].name: x})
        arguments = "--workloads", "minilm-int8", "--networks", str(tmp_path / "own"), str(lite)
        status, rows = run_command(tmp_path, "--parts", "networks", *arguments)
        assert status == 0
        assert ["LiteRT" in row for row in rows] == [False, False, False, True]
        assert all(map(TIME.search, rows))

    def test_start_up_is_measured(self, tmp_path):
        status, (row,) = run_command(tmp_path, "--parts", "start", "--workloads", "mlp")
        assert status == 0
        assert "× the time" in row

    @pytest.mark.cuda
    @pytest.mark.slow
    def test_transformers_run_on_mixed_lengths_and_with_a_cache(self, tmp_path):
        status, rows = run_command(tmp_path, "--parts", "gpu_networks", "--workloads", "minilm")
        assert status == 0
        for word in ("mixed lengths", "decoder"):
            assert any(word in row for row in rows)

    def test_records_and_wide_files_are_measured(self, tmp_path):
        status, rows = run_command(tmp_path, "--parts", "tables", "--workloads", "churn")
        assert status == 0
        assert ["as a dict" in row for row in rows] == [True, False, False]
        assert all(map(TIME.search, rows))

    def test_native_models_are_measured_beside_their_libraries(self, device, tmp_path):
        pytest.importorskip("lightgbm")
        parts = ["native", "native_files"] if device == "cpu" else ["native_gpu"]
        status, rows = run_command(tmp_path, "--parts", *parts, "--workloads", "lightgbm")
        assert status == 0
        assert ["SHAP" in row for row in rows[:2]] == [False, True]
        assert ("loading" in rows[-1]) == (device == "cpu")
        assert all(TIME.search(row) or "answers agree" in row for row in rows if "its" in row)

    def test_narrow_weights_are_measured_in_memory_and_in_time(self, tmp_path):
        status, (memory, *times) = run_command(tmp_path, "--parts", "weights")
        assert status == 0
        assert "× the memory" in memory
        assert [bool(TIME.search(row)) for row in times] == [True, True]

    @pytest.mark.cuda
    def test_the_hosts_share_is_measured_beside_a_copy(self, tmp_path):
        status, (row,) = run_command(tmp_path, "--parts", "host", "--workloads", "churn")
        assert status == 0
        assert "churn, 200 rows" in row
        assert TIME.search(row)

    def test_a_wrong_answer_fails_the_command(self, tmp_path):
        # The two runtimes' generators differ, whatever the seed.
        source = "g (float[N, 2] x) => (float[N, 2] y) { y = RandomNormalLike<seed = 1.0>(x) }"
        save_model(tmp_path, "mlp", source)
        arguments = "--parts", "cpu", "--workloads", "mlp", "--models", str(tmp_path)
        status, (row,) = run_command(tmp_path, *arguments)
        assert status == 1
        assert "wrong answer" in row
        assert not TIME.search(row)

    def test_models_come_from_the_first_folder_that_has_them(self, tmp_path):
        save_model(tmp_path / "b", "svc", "g (float[N, 2] x) => (float[N, 2] y) { y = Neg(x) }")
        settings = workloads.Settings(1, folders=[tmp_path / "a", tmp_path / "b"])
        assert settings.workload("svc").feeds(5)["x"][:, 0].tolist() == [1, 3, 5, 1, 3]
        assert settings.workload("mlp") is workloads.tabular("mlp")


class TestContest:
    def test_a_wrong_answer_stops_it_before_any_timing(self):
        calls = []

        def ours():
            calls.append("ours")
            return [f32([1, 2])]

        peers = {"peer": lambda: Runner(lambda: [f32([1, 2.01])])}
        outcome = contest("work", ours, peers, Clock())
        assert [(figure.wrong, figure.value) for figure in outcome.figures] == [(True, None)]
        assert (calls, outcome.seconds) == (["ours"], None)

    def test_so_does_one_that_only_a_warm_run_gives(self):
        results = iter([[f32([1])], [f32([1])], [f32([0])], [f32([0])]])
        peers = {"peer": lambda: Runner(lambda: [f32([1])])}
        assert contest("work", results.__next__, peers, Clock()).figures[0].wrong

    def test_an_absent_peer_is_listed_with_its_goal(self):
        def load():
            raise Absent("not installed")

        (figure,) = contest("work", list, {"peer": load}, Clock(), {"peer": 2}).figures
        assert (figure.remark, figure.goal, figure.met) == ("absent: not installed", Goal(2), None)

    def test_a_broken_peer_is_listed_and_the_others_still_run(self):
        peers = {"broken": lambda: Runner(lambda: 1 / 0), "sound": lambda: Runner(list)}
        broken, sound = contest("work", list, peers, Clock(real=False)).figures
        assert broken.remark == "failed with ZeroDivisionError: division by zero"
        assert sound.remark == "answers agree"

    def test_runtimes_alternate(self):
        calls = []
        take_turns([lambda: calls.append("a"), lambda: calls.append("b")], Clock(scale=0))
        assert "".join(calls) == "ababab"

    def test_a_label_may_differ_only_where_the_scores_tie(self):
        scores = f32([[0.5, 0.5], [0.9, 0.1]])
        answers.check([i64([1, 0]), scores], [i64([0, 0]), scores])
        with pytest.raises(answers.WrongAnswer, match="1 of 2 values differ in output 0"):
            answers.check([i64([0, 1]), scores], [i64([0, 0]), scores])

    @pytest.mark.parametrize("got", [f32([np.nan]), f32([[1]]), i64([1])])
    def test_nan_and_another_shape_or_type_are_wrong(self, got):
        with pytest.raises(answers.WrongAnswer):
            answers.check([got], [f32([1])])

    def test_a_quantised_answer_may_be_a_few_steps_off_and_no_more(self):
        answers.check_roughly([i8([-128, 12]), f32([1.04])], [i8([-120, 0]), f32([1])])
        for got, want in (i8([127]), i8([-128])), (f32([1.1]), f32([1])), (i64([1]), i64([0])):
            with pytest.raises(answers.WrongAnswer):
                answers.check_roughly([got], [want])

    def test_goals_bound_from_either_side(self):
        goals = Goal(2), Goal(4), Goal(2, at_most=True), Goal(4, at_most=True)
        assert [Figure("", value=3, goal=goal).met for goal in goals] == [True, False, False, True]


@pytest.mark.parametrize("name", [n for n in workloads.RECIPES if n not in SLOW_TO_GROW])
@pytest.mark.slow
def test_the_built_in_models_agree_with_onnxruntime(device, name):
    workload = workloads.tabular(name)
    feeds = workload.feeds(50)
    want = runtimes.onnxruntime_cpu(workload.model, feeds, threads=1).run()
    answers.check(session(workload.model, device).run(None, feeds), want)
    assert len(set(want[0])) > 1


def warm_run(measure, name, rows):
    workload = workloads.tabular(name)
    loaded, feeds = session(workload.model, "cuda"), workload.feeds(rows)
    for _ in range(3):
        loaded.run(None, feeds)
    with measure() as used:
        results = loaded.run(None, feeds)
    answers.check(results, runtimes.onnxruntime_cpu(workload.model, feeds, threads=1).run())
    return used, feeds


@pytest.mark.cuda
class TestWorkOnTheGpu:
    @pytest.mark.parametrize("name", ["fraud", "churn", "xgboost", "lightgbm", "catboost"])
    def test_a_thousand_rows_are_one_graph_of_three_kernels(self, measure, name):
        used, _ = warm_run(measure, name, 1000)
        assert len(used.kernels) <= 3
        assert (used.graph_launches, used.launches) == (1, 0)
        assert (used.h2d_copies, used.d2h_copies, used.syncs, used.mallocs) == (1, 1, 1, 0)

    def test_fraud_never_writes_its_wide_matrix(self, measure):
        used, feeds = warm_run(measure, "fraud", 16_384)
        assert used.stored_bytes <= 2 * sum(x.nbytes for x in feeds.values())

    @pytest.mark.slow
    def test_forests_keep_to_their_floors_with_warps_to_spare_and_no_spills(self, simulator):
        from benchmarks import floors

        goals = floors.GOALS.get(floors.CARD) or pytest.skip("this card has no goals")
        for figure in floors.of_onnx_models(
            workloads.Settings(1, names=goals.keys() & floors.MODELS)
        ):
            assert figure.met, figure
            assert int(re.search(r"(\d+)% occupancy, 0 bytes spilt", figure.ours)[1]) >= 25
