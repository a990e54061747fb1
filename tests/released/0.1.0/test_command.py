"""Every subcommand, flag, JSON key and environment variable of `tandem`."""

import json
from pathlib import Path

from support import (
    CORE,
    CPU,
    EMULATOR,
    PLUGINS,
    Case,
    layer_named,
    read_npy,
    scores_of,
    write_npy,
)

MIXED = f"{PLUGINS} --devices cpu,released-c:1 --goal listed --pin relu1=released-c:1"
PICTURE_OPTIONS = "--mean 0 --scale 1 --channel-order rgb --crop none --filter bicubic"
NUMBER_OR_NULL = (int, float, type(None))
SUBCOMMANDS = [
    "example",
    "devices",
    "run",
    "plan",
    "bench",
    "validate",
    "verify",
    "export",
    "quantize",
    "check-plugin",
]


class Program(Case):
    def test_help_and_version(self):
        self.assertRegex(self.command("tandem --version"), r"\d+\.\d+\.\d+")
        overview = self.command("tandem --help")
        for name in SUBCOMMANDS:
            self.assertIn(name, overview)
            self.assertIn("--json", self.command(f"tandem {name} -h"))

    def test_statuses(self):
        self.assertEqual(self.command("tandem run absent.onnx --devices cpu", status=1), "")
        self.assertIn("absent.onnx", self.log)
        self.command("tandem run classifier.onnx --no-such-flag", status=2)

    def test_example(self):
        report = self.tandem("example --devices cpu")
        self.assert_fields(report, placement=dict, load_ms=float, median_ms=float)
        self.assert_fields(report["predictions"], picture=str, truth=str, label=str, score=float)
        (bag,) = [guess for guess in report["predictions"] if guess["picture"] == "bag.png"]
        self.assertEqual((bag["truth"], bag["label"]), ("Bag", "Bag"))

    def test_devices(self):
        Path("more plugins/junk.so").write_text("This text is no library.")
        Path("folder.toml").write_text('version = 1\nplugin_folders = ["more plugins"]')
        report = self.tandem("devices --config folder.toml")
        self.assert_fields(report["devices"], name=str, plugin=str, description=str, kind=str)
        self.assert_fields(report["devices"], memory=str, only_when_named=bool)
        self.assert_fields(report["plugins"], name=str, version=str, file=str)
        self.assert_fields(report["refused"], name=str, version=str, file=str, reason=str)
        self.assertLessEqual(
            {CPU, "reference:0", "released-c:1"}, {device["name"] for device in report["devices"]}
        )
        self.assertIn("junk.so", [Path(plugin["file"]).name for plugin in report["refused"]])

    def test_the_cache_variables(self):
        line = f"{PLUGINS} --devices released-cpp --plugin-option released-cpp.report=true"
        places = {"TANDEM_CACHE_DIR": "", "XDG_CACHE_HOME": "tandem", "HOME": ".cache/tandem"}
        self.environment |= {name: str(self.folder / name) for name in places}
        for name, below in places.items():
            self.assertFalse(Path(name, below).exists())
            self.classify(line)
            self.assertTrue(any(path.is_file() for path in Path(name, below).rglob("*")), name)
            del self.environment[name]


class CommonOptions(Case):
    def test_every_subcommand_takes_them_all(self):
        Path("empty.toml").write_text("version = 1")
        options = (
            f"--config empty.toml {PLUGINS} --plugin-option released-cpp.label=x --threads 1 "
            f"--core-group near={CORE} --devices near,cpu --pin '*=near' --goal listed --fallback "
            "--planning-seconds 1.5 --precision f32 --layer-precision '*=f32' --quiet "
            + ("" if EMULATOR else "--isolate released-c")
        )
        model = "classifier.onnx --shape picture=1x3x8x8"
        for line in [
            "example",
            "devices",
            f"run {model} pictures/a.ppm {PICTURE_OPTIONS}",
            f"plan {model}",
            f"bench {model} pictures/a.ppm --runs 1 --warmup 0 {PICTURE_OPTIONS}",
            f"validate {model} list.txt --picture-dir pictures {PICTURE_OPTIONS}",
            f"verify {model} pictures/a.ppm {PICTURE_OPTIONS}",
            f"quantize {model} pictures small.onnx {PICTURE_OPTIONS}",
            f"export {model} copy.onnx",
        ]:
            report = self.tandem(f"{line} {options}")
            self.assertEqual(set(report.get("placement", ["near"])), {"near"})

    def test_every_subcommand_takes_a_plan_and_logs(self):
        options = f"{PLUGINS} --devices cpu,released-cpp:1,released-c:1 --plan latency.plan.toml"
        for line in [
            "devices",
            "bench classifier.onnx --runs 1 --warmup 0",
            "validate classifier.onnx list.txt --picture-dir pictures",
            "verify classifier.onnx",
            "quantize classifier.onnx pictures small.onnx",
            "export classifier.onnx copy.onnx",
        ]:
            self.tandem(f"{line} {options} --verbose")
        line = f"example {PLUGINS} --devices cpu,released-cpp:2 --plan lenet5.plan.toml --verbose"
        self.assertEqual(set(self.tandem(line)["placement"]), {CPU, "released-cpp:2"})

    def test_the_last_pin_wins(self):
        self.classify("--devices=cpu,reference --pin '*=cpu' --pin='*=reference:0' --goal=listed")
        self.assertEqual(self.used, {"reference:0"})

    def test_precisions(self):
        line = f"{PLUGINS} --devices released-cpp --plugin-option released-cpp.report=true"
        for whole, layer in [("f16", "bf16"), ("bf16", "f32"), ("f32", "f16")]:
            self.classify(f"{line} --precision {whole} --layer-precision dense={layer}", 5e-2)
            self.assertIn(f"compiles conv2 in {whole}", self.log)
            self.assertIn(f"compiles dense in {layer}", self.log)

    def test_quiet_and_verbose(self):
        line = f"{PLUGINS} --devices released-cpp --plugin-option released-cpp.report=true"
        self.classify(f"{line} --verbose")
        self.assertIn("compiles", self.log)
        self.classify(f"{line} --quiet")
        self.assertNotIn("compiles", self.log)

    def test_options_of_the_cpu(self):
        names = ["i8mm", "dotprod", "neon"] if CPU == "neon:0" else ["avx512", "avx2", "sse2"]
        for isa, winograd in zip(names, ["true", "false", "true"], strict=True):
            options = (
                f"--plugin-option cpu.isa={isa} --plugin-option {CPU[:-2]}.winograd={winograd}"
            )
            self.classify(f"--devices cpu {options} --threads 0")


class Run(Case):
    def test_classes(self):
        line = "run classifier.onnx pictures/a.ppm --devices cpu"
        report = self.tandem(f"{line} --labels labels.txt --top 2")
        self.assert_fields(report, run_ms=float)
        self.assertGreater(report["placement"][CPU], 0)
        (output,) = report["outputs"]
        self.assertEqual([output[key] for key in ["name", "type"]], ["scores", "float32"])
        self.assertEqual(output["shape"], [1, 6])
        (top,) = output["top"]
        self.assertEqual([(one["class"], one["label"]) for one in top], [(5, "five"), (3, "three")])
        self.assert_near([one["score"] for one in top], sorted(scores_of("a"))[:3:-1])
        self.assertEqual(len(self.tandem(line)["outputs"][0]["top"][0]), 5)
        self.assertIn("five", self.command(f"tandem {line} --labels labels.txt"))

    def test_a_folder(self):
        Path("broken").mkdir()
        Path("broken/b.ppm").write_bytes(Path("pictures/b.ppm").read_bytes())
        Path("broken/c.png").write_text("no picture")
        report = self.tandem("run classifier.onnx broken --devices cpu --output-dir out")
        self.assert_fields(report, placement=dict, throughput_per_s=float)
        self.assertEqual(report["unreadable_files"], ["broken/c.png"])
        (picture,) = report["pictures"]
        self.assertEqual(picture["file"], "broken/b.ppm")
        self.assertEqual(picture["outputs"][0]["top"][0][0]["class"], 1)
        self.assert_near(read_npy("out/b.ppm/output_0.npy")[1], scores_of("b"))

    def test_arrays_fix_open_dimensions(self):
        write_npy("a.npy", (2, 3), [1, 2, 3, 4, 5, 6])
        write_npy("b.npy", (2, 3), [1, 1, 1, 2, 2, 2])
        self.assertEqual(self.output_of("pair.onnx a.npy b.npy --devices cpu"), [2, 3, 4, 6, 7, 8])
        self.assertEqual(read_npy("out/output_1.npy"), ((2, 3), [0, 1, 2, 2, 3, 4]))

    def test_shape(self):
        for shape in ["2x3x8x8", "2,3,8,8"]:
            line = f"classifier.onnx pictures/c.ppm --devices cpu --shape picture={shape}"
            self.assert_near(self.output_of(line), scores_of("c") * 2)

    def test_mean_scale_and_order(self):
        pixels = read_npy("classifier_input.npy")[1]
        red, green, blue = pixels[:64], pixels[64:128], pixels[128:]
        line = "negate.onnx pictures/a.ppm --devices cpu"
        self.assert_near(
            self.output_of(f"{line} --mean 10 --scale 1/4"), [(10 - x) / 4 for x in pixels]
        )
        self.assert_near(
            self.output_of(f"{line} --mean 1,2,3 --scale 1,2,0.5 --channel-order bgr"),
            [1 - x for x in blue] + [(2 - x) * 2 for x in green] + [(3 - x) / 2 for x in red],
        )

    def test_crop_and_filter(self):
        for options, file in [
            ("", "bilinear_none"),
            ("--filter bicubic --crop none", "bicubic_none"),
            ("--filter bilinear --crop 0.5", "bilinear_0.5"),
        ]:
            values = self.output_of(f"negate.onnx wide.ppm --devices cpu {options}")
            self.assert_near(values, read_npy(f"wide_{file}.npy")[1], 1)

    def test_a_folder_of_weights(self):
        scores = self.write_lenet_weights()
        line = "lenet5 pictures/a.ppm --weights weights --devices cpu"
        self.assert_near(self.output_of(f"{line} --shape input=2x1x28x28"), scores * 2)
        self.assertEqual(self.tandem(f"run {line}")["outputs"][0]["top"][0][0]["label"], "class 9")
        for line in [
            "plan lenet5",
            "bench lenet5 --runs 1 --warmup 0",
            "validate lenet5 list.txt --picture-dir pictures",
            "verify lenet5",
            "quantize lenet5 pictures small.onnx",
            "export lenet5 copy.onnx",
        ]:
            self.command(f"tandem {line} --weights absent --devices cpu", status=1)
            self.assertIn("absent", self.log)


class Plan(Case):
    def test_report(self):
        plan = self.tandem(f"plan classifier.onnx {MIXED}")
        self.assert_fields(plan["layers"], name=str, op=str, device=str, reason=str, partition=int)
        self.assert_fields(plan["layers"], merged=list, warnings=list, offers=list)
        self.assert_fields(plan["partitions"], device=str, layers=list, after=list)
        self.assert_fields(plan["transfers"], value=str, bytes=int, method=str)
        self.assert_fields(
            plan["candidates"], description=str, predicted_ms=float, measured_ms=NUMBER_OR_NULL
        )
        self.assertEqual(plan["replicas"], [])

        relu, conv = layer_named(plan, "relu1"), layer_named(plan, "conv1")
        self.assertEqual(
            (relu["op"], relu["device"], conv["device"]), ("Relu", "released-c:1", CPU)
        )
        self.assertIs(layer_named(plan, "norm1"), conv)
        partition = plan["partitions"][relu["partition"]]
        self.assertEqual((partition["device"], partition["layers"]), ("released-c:1", ["relu1"]))
        self.assertEqual(partition["after"], [conv["partition"]])
        offers = {offer["device"]: offer for offer in conv["offers"]}
        self.assert_fields(offers[CPU], ms=float, measured=bool)
        self.assertIn("released-c lacks this operator", offers["released-c:1"]["refusal"])
        self.assertCountEqual(
            [
                (move["from"], move["to"], move["bytes"], move["method"])
                for move in plan["transfers"]
            ],
            [("host", "released-c:1", 1024, "copy"), ("released-c:1", "host", 1024, "copy")],
        )

    def test_shared_memory_is_mapped(self):
        plan = self.tandem(f"plan custom.onnx {PLUGINS} --devices released-cpp:2")
        self.assertEqual({move["method"] for move in plan["transfers"]}, {"map"})

    def test_save_and_dot(self):
        self.command(f"tandem plan classifier.onnx {MIXED} --save new.toml --dot new.dot")
        self.assertRegex(Path("new.dot").read_text(), r"(?s)digraph.*relu1")
        self.classify(f"{PLUGINS} --devices cpu,released-c:1 --plan new.toml")
        self.assertEqual(self.used, {CPU, "released-c:1"})


class Bench(Case):
    def test_report(self):
        line = f"bench classifier.onnx pictures/b.ppm {MIXED} --runs 3 --warmup 1 --threads 1"
        report = self.tandem(f"{line} --profile --trace trace.json --output-dir out")
        figures = "median_ms p99_ms min_ms throughput_per_s load_ms first_run_ms peak_rss_mib"
        self.assert_fields(report, **dict.fromkeys(figures.split(), float))
        self.assertEqual((report["runs"], report["threads"]), (3, 1))
        self.assertEqual(set(report["placement"]), {CPU, "released-c:1"})
        self.assert_fields(
            report["candidates"], description=str, predicted_ms=float, measured_ms=NUMBER_OR_NULL
        )
        self.assert_fields(report["profile"], layers=list, device=str, method=str)
        self.assert_fields(report["profile"], median_ms=float, gflop_per_s=float)
        self.assert_near(read_npy("out/output_0.npy")[1], scores_of("b"))
        events = json.loads(Path("trace.json").read_text())["traceEvents"]
        steps = [event for event in events if event["ph"] == "X" and "relu1" in event["name"]]
        self.assert_fields(steps, ts=float, dur=float, pid=int, tid=int)
        self.assert_fields([step["args"] for step in steps], request=int, method=str)

    def test_seconds_and_throughput(self):
        line = "bench pair.onnx --shape a=4x3 --shape b=4x3 --devices cpu --goal throughput"
        report = self.tandem(f"{line} --seconds 0.01 --warmup 0 --output-dir out")
        self.assertGreaterEqual(report["runs"], 1)
        self.assertEqual(read_npy("out/output_1.npy")[0], (4, 3))


class Accuracy(Case):
    def test_validate(self):
        Path("list.txt").write_text(Path("list.txt").read_text() + "absent.ppm 0\n")
        report = self.tandem(
            "validate classifier.onnx list.txt --picture-dir pictures --devices cpu"
        )
        counts = [report[key] for key in ["top1_correct", "top5_correct", "scored", "unreadable"]]
        self.assertEqual(counts, [1, 2, 3, 1])
        self.assert_near([report["top1"], report["top5"]], [1 / 3, 2 / 3])
        self.assertEqual(report["unreadable_files"], ["pictures/absent.ppm"])

    def test_lists(self):
        for text in [
            'File name,Class\r\n"pictures\\a.ppm",4\r\npictures/b.ppm,0.0\r\n',
            "pictures/a.ppm;4\npictures/b.ppm\t0",
        ]:
            Path("other.txt").write_text(text)
            report = self.tandem(
                "validate classifier.onnx other.txt --devices cpu --class-offset 1"
            )
            self.assertEqual((report["top1_correct"], report["scored"]), (2, 2))

    def test_verify(self):
        line = "verify classifier.onnx classifier_input.npy --devices cpu"
        report = self.tandem(line)
        self.assertEqual((report["passed"], report["first_difference"]), (True, None))
        self.assertEqual(report["tolerance"], 1e-4)
        self.assertLess(report["model_error"], 1e-4)
        self.assert_fields(report["layers"], name=str, op=str, device=str)
        self.assert_fields(report["layers"], error=float, accumulated=float)
        # Sums in float32 cannot match the reference's to the last bit.
        report = self.tandem(f"{line} --tolerance 0", status=1)
        self.assertEqual((report["passed"], report["tolerance"]), (False, 0))
        self.assert_fields(report, first_difference=str)

    def test_quantize(self):
        Path("pictures.txt").write_text("pictures/a.ppm 0\npictures/b.ppm 0\n")
        files = []
        for source, count in [("pictures", 3), ("pictures --signed", 3), ("pictures.txt", 2)]:
            report = self.tandem(f"quantize classifier.onnx {source} small.onnx --devices cpu")
            self.assertEqual((report["file"], report["pictures"]), ("small.onnx", count))
            scores = self.output_of("small.onnx pictures/a.ppm --devices cpu")
            self.assert_near(scores, scores_of("a"), 0.05)
            files.append(Path("small.onnx").read_bytes())
        self.assertNotEqual(files[0], files[1])

    def test_verify_against(self):
        line = "verify classifier_8bit.onnx classifier_input.npy --against classifier.onnx"
        tensors = self.tandem(f"{line} --devices cpu")["tensors"]
        self.assert_fields(tensors, name=str, error=float)
        (error,) = {tensor["error"] for tensor in tensors if tensor["name"] == "scores"}
        self.assertTrue(0 < error < 0.05, error)

    def test_export(self):
        self.assertEqual(self.tandem("export classifier.onnx copy.onnx")["file"], "copy.onnx")
        self.assert_near(self.output_of("copy.onnx pictures/b.ppm --devices cpu"), scores_of("b"))


class CheckPlugin(Case):
    def test_report(self):
        report = self.tandem(
            "check-plugin plugins/released_cpp.so --device 1 --threads 1 --timeout 600 "
            "--plugin-option label=mine --case 'edges/Relu/*' --case 'edges/Tanh/*' "
            "--case '!*+*' --require 'edges/Relu/*' --require '!*+*'"
        )
        self.assertEqual(
            [report[key] for key in ["plugin", "version", "device", "failed"]],
            ["released-cpp", "4.5.6", "released-cpp:1", 0],
        )
        self.assertIn("mine", report["description"])
        self.assert_fields(report["support"], group=str, support=str, hints=list)
        support = {row["group"]: row["support"] for row in report["support"]}
        self.assertEqual((support["Relu"], support["Tanh"]), ("yes", "no"))
        self.assertEqual({case["outcome"] for case in report["cases"]}, {"passed", "declined"})

    def test_a_failure(self):
        line = "check-plugin plugins/released_c.so --case 'edges/Tanh/*' --require '*'"
        report = self.tandem(line, status=1)
        failed = [case for case in report["cases"] if case["outcome"] == "failed"]
        self.assertEqual(len(failed), report["failed"])
        self.assert_fields(failed, name=str, detail=str, repeat=str)

    def test_query_only(self):
        cases = self.tandem("check-plugin reference --query-only --case 'edges/Relu/*'")["cases"]
        outcomes = {case["outcome"] for case in cases}
        self.assertIn("claimed", outcomes)
        self.assertNotIn("passed", outcomes)
