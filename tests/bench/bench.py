"""Measures Remora beside nginx, a bare proxy and mcp-proxy, and prints Markdown tables."""

import argparse
import contextlib
import functools
import os
import random
import signal
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from rig import LEGACY, MODERN, Rig, save, until

sys.path.append(str(Path(__file__).resolve().parents[1] / "peers"))
from embeddings_api import EmbeddingsApi

KINDS = {"HTTP upstream": "http__echo", "stdio upstream": "stdio__echo", "REST tool": "rest"}


def table(heads, rows):
    lines = [heads, ["---", *["--:"] * (len(heads) - 1)], *rows]
    print("\n".join("| " + " | ".join(line) + " |" for line in lines), end="\n\n", flush=True)


def seconds_of(work):
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def median_ms(work):
    return f"{median(seconds_of(work) for _ in range(101)) * 1000:.2f} ms"


def wait_for_servers(remora):
    until(lambda: all(server["state"] == "ready" for server in remora.status()["servers"]))


def interleave(cases, options, **how):
    """Each case once a round, so that a slow minute of the machine falls on all alike."""
    rounds = [
        {name: server.load(tool, era, **how) for name, (server, tool, era) in cases.items()}
        for _ in range(options.rounds)
    ]
    first = next(iter(cases))

    def figures(name, field):
        values = [getattr(each[name], field) for each in rounds]
        bases = [getattr(each[first], field) for each in rounds]
        return median(values), median(a / b for a, b in zip(values, bases, strict=True))

    return figures


def rates(cases, options, against):
    figures = interleave(cases, options, seconds=options.seconds)
    rows = [
        [name, f"{rate:,.0f}", f"{ratio:.2f}", f"{figures(name, 'cpu_us')[0]:.1f}"]
        for name in cases
        for rate, ratio in [figures(name, "rate")]
    ]
    table(["32 connections", "calls/s", f"× {against}", "CPU µs a call"], rows)


def calls(rig, options):
    with (
        rig.http_upstream() as upstream,
        rig.nginx(upstream) as nginx,
        rig.bare_proxy(upstream) as bare,
        rig.mcp_proxy() as proxy,
        rig.remora("calls", rig.config(upstream)) as remora,
    ):
        wait_for_servers(remora)
        cases = {"nginx": (nginx, "echo", MODERN), "bare hyper proxy": (bare, "echo", MODERN)}
        for era in (MODERN, LEGACY):
            cases |= {f"Remora, {kind}, {era}": (remora, tool, era) for kind, tool in KINDS.items()}
        rates(cases | {"mcp-proxy, stdio upstream": (proxy, "echo", LEGACY)}, options, "nginx")
        figures = interleave(cases, options, seconds=1, connections=1)
        p50s = [[name, *map("{:.2f}".format, figures(name, "p50_us"))] for name in cases]
        table(["1 connection", "p50 µs", "× nginx"], p50s)
        assert remora.status()["log"]["dropped"] == 0, "the request log dropped calls"


def footprint(rig, options):
    with rig.http_upstream() as upstream:
        save(Path("small/remora.yaml"), rig.config(upstream))
        starts = []
        for _ in range(11):
            began = time.perf_counter()
            with rig.remora("small") as remora:
                until(lambda: remora.http("GET", "/readyz")[0].status == 200)
                starts.append(time.perf_counter() - began)
                wait_for_servers(remora)
                idle, own = remora.mib(), remora.mib("RssAnon")
        rows = [["Start to ready", f"{median(starts) * 1000:.0f} ms"]]
        rows.append(["Idle RSS", f"{idle:.1f} MiB, of which {own:.1f} is not the program file"])
        # A file that has just been written is cached in large pieces, which are mapped whole.
        with (rig.built / "remora").open("rb") as program:
            os.fsync(program.fileno())
            os.posix_fadvise(program.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        with rig.remora("small") as remora:
            wait_for_servers(remora)
            rows.append(["The same, with the program read from disk", f"{remora.mib():.1f} MiB"])
        for server in ("http", "stdio"):
            with rig.remora("small") as remora:
                remora.ask("tools/call", {"name": f"{server}__echo"})
                before = remora.mib()
                assert len(remora.ask("tools/call", {"name": f"{server}__big"})) > 32 << 20
                extra = (remora.mib("VmHWM") - before) / 32
                rows.append(
                    [f"Extra memory for a 32 MiB result, {server}", f"{extra:.1f} × its size"]
                )
        table(["Footprint", ""], rows)


def scale(rig, options):
    with (
        rig.http_upstream() as few,
        rig.http_upstream(10_000) as many,
        rig.remora("few", rig.config(few)) as small,
        rig.remora("many", rig.config(many, users=1000)) as large,
    ):
        for remora in (small, large):
            wait_for_servers(remora)
        sizes = {"7 tools, 1 user": small, "10,000 tools, 1,000 users": large}
        rates({name: (it, "http__echo", MODERN) for name, it in sizes.items()}, options, "small")
        listed = large.ask("tools/list", {})
        rows = [
            [
                f"A list of {len(listed) / 2**20:.1f} MiB",
                median_ms(lambda: large.ask("tools/list", {})),
            ]
        ]
        table(
            ["At 10,000 tools, with the client's time", ""],
            [*rows, ["RSS", f"{large.mib():.0f} MiB"]],
        )


def search(rig, options):
    """The endpoint answers at once, with random vectors. Its own time is not taken off."""
    short = "get the state of a backup rule"
    long = (
        "Could you get me the state of one monitor in each zone, list every user with an open "
        "issue in that repository, switch off the light, and then check last night's backup rule?"
    )

    def measure(folder, config):
        with rig.remora(folder, config) as remora:

            def find(query):
                call = {"name": "search_tools", "arguments": {"query": query}}
                assert b"http__get_" in remora.ask("tools/call", call, "/mcp/_search")

            wait_for_servers(remora)
            if "search" in config:
                until(lambda: remora.status()["embeddings"]["state"] == "ready", patience=300)
                assert remora.status()["embeddings"]["embedded"] >= 10_000
            first = f"{seconds_of(lambda: find(short)) * 1000:.0f} ms"
            later = median_ms(lambda: find(short)), median_ms(lambda: find(long))
            return [*later, first, f"{remora.mib():.0f} MiB"]

    with rig.http_upstream(10_000) as upstream:
        config = rig.config(upstream)
        rows = [["Keywords", *measure("keywords", config)]]
        for dimensions in (384, 1024):
            vectors = [[random.randint(-99, 99) for _ in range(dimensions)] for _ in range(1000)]
            with EmbeddingsApi(lambda text, of=vectors: of[hash(text) % len(of)]) as api:
                settings = {"search": {"embeddings": {"url": api.url, "model": "random"}}}
                figures = measure(f"embeddings{dimensions}", config | settings)
                assert api.texts().count(long) == 101, "a search did without the endpoint"
            rows.append([f"Embeddings of {dimensions} dimensions", *figures])
    lengths = [f"{len(query.split())} words" for query in (short, long)]
    table(["A search among 10,000 tools", *lengths, "The first", "RSS"], rows)


def save_to_live(remora, path, content):
    before = remora.status()["generation"]
    save(path, content)

    def is_live():
        # Asking without a break would take the gateway's core from the reload.
        time.sleep(0.002)
        return remora.status()["generation"] > before

    return seconds_of(lambda: until(is_live))


def reload(rig, options):
    with rig.http_upstream() as upstream:
        config = rig.config(upstream)
        [rest] = config["tools"]

        def part(number, count, edit=0):
            names = (f"tool_{number}_{each}" for each in range(count))
            return {"tools": [rest | {"name": it, "description": f"Edit {edit}."} for it in names]}

        rows = []
        for name, files, count in [("small", 1, 5), ("10,000 tools in 200 files", 200, 50)]:
            folder = Path(f"tree{files}")
            for number in range(files):
                save(folder / f"parts/{number}.yaml", part(number, count))
            with rig.remora(folder, config | {"include": ["parts"]}) as remora:
                wait_for_servers(remora)
                edits = (part(0, count, edit) for edit in range(1, 22))
                took = median(save_to_live(remora, folder / "parts/0.yaml", it) for it in edits)
                rows.append([f"Save to live, {name}", f"{took * 1000:.0f} ms"])
        with rig.remora("tree1") as remora:
            wait_for_servers(remora)
            loads = [remora.start_load(tool, MODERN, 3600, 4) for tool in KINDS.values()]
            marks = []
            for edit in range(1, 1001):
                save_to_live(remora, Path("tree1/parts/0.yaml"), part(0, 5, edit))
                if edit in (200, 600, 1000):
                    marks.append(f"{remora.mib():.0f} MiB, {remora.descriptors()} descriptors")
            for wrk, _ in loads:
                wrk.send_signal(signal.SIGINT)
            served = sum(remora.finish_load(*load).calls for load in loads)
        rows.append(["Calls during 1,000 reloads", f"{served:,.0f}, none failed"])
        rows.append(["After 200, 600 and 1,000 of them", "; ".join(marks)])
        table(["Reloads", ""], rows)


def cpu_ratio(start, start_other, tool, era, options):
    """Both gateways share the core at once, so that whatever the host does, it does to both."""

    def first_to_second(first, second):
        with first("first") as one, second("second") as two:
            wait_for_servers(one)
            wait_for_servers(two)
            loads = [(it, it.start_load(tool, era, options.seconds)) for it in (one, two)]
            cpu_one, cpu_two = (it.finish_load(*load).cpu_us for it, load in loads)
            return cpu_one / cpu_two

    def ratio():
        # The one that starts first reads up to 3% dearer, so each takes that place once.
        return (first_to_second(start, start_other) / first_to_second(start_other, start)) ** 0.5

    return f"{median(ratio() for _ in range(options.rounds)):.3f}"


def guards(rig, options):
    """What a call pays for the ways in which it may be checked."""
    with rig.http_upstream() as upstream:
        config = rig.config(upstream)
        plain = functools.partial(rig.remora, config=config)

        def with_token(folder):
            remora = rig.remora(folder, config | {"oauth_server": True})
            remora.sign_in()
            return remora

        role = config["roles"][0] | {"ask": [{"match": "label:outbound", "after": ["private"]}]}
        labels = {"private": ["*/read_*"], "outbound": ["*/send_*"]}
        guarded = config | {"roles": [role], "labels": labels}
        cases = {
            "With a token": with_token,
            "With an `ask` and labels on other tools": functools.partial(
                rig.remora, config=guarded
            ),
        }
        rows = [
            [name, *(cpu_ratio(start, plain, tool, MODERN, options) for tool in KINDS.values())]
            for name, start in cases.items()
        ]
        table(["CPU a call, × that with a key", *KINDS], rows)


def shared(rig, options):
    """What Valkey costs a call. It runs on the core of the upstream and of wrk."""
    with rig.http_upstream() as upstream, rig.valkey() as valkey:
        plain = rig.config(upstream)
        # No run reaches it, and every call is counted.
        limited = plain | {"roles": [plain["roles"][0] | {"rate_limit": "1000000/s"}]}
        for name, config in [("rate-limited", limited), ("plain", plain)]:
            state = {"url": f"redis://127.0.0.1:{valkey.port}", "prefix": name}
            with (
                rig.remora(f"{name}-embedded", config) as embedded,
                rig.remora(f"{name}-shared", config | {"shared_state": state}) as replica,
            ):
                forms = {f"A {name} call, embedded": embedded, "The same on Valkey": replica}
                for remora in forms.values():
                    wait_for_servers(remora)
                cases = {form: (it, "http__echo", MODERN) for form, it in forms.items()}
                rates(cases, options, "embedded")
                assert replica.status()["shared_state"]["failures"] == 0, (
                    "calls were counted locally"
                )


def compare(rig, other, options):
    with rig.http_upstream() as upstream:
        ours, theirs = (
            functools.partial(it.remora, config=rig.config(upstream)) for it in (rig, other)
        )
        rows = [
            [f"{kind}, {era}", cpu_ratio(ours, theirs, tool, era, options)]
            for era in (MODERN, LEGACY)
            for kind, tool in KINDS.items()
        ]
        table(["CPU a call", "× the other build"], rows)


def build_in(name):
    """The folder that holds `remora`: the one named, or the release folder of that checkout."""
    for folder in (Path(name), Path(name, "target/release")):
        if (folder / "remora").is_file():
            return folder
    raise argparse.ArgumentTypeError(f"{name} has neither remora nor target/release/remora")


def main():
    parts = {
        part.__name__: part for part in (calls, guards, shared, footprint, scale, search, reload)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}; by default all")
    parser.add_argument("--built", type=Path, required=True, help="the folder of remora")
    parser.add_argument("--peers", type=Path, required=True, help="the folder of bench-upstream")
    parser.add_argument(
        "--against", type=build_in, help="only compare with the build in this folder"
    )
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=int, default=3)
    options = parser.parse_args()
    rig = Rig(options.built, options.peers)
    other = Rig(options.against, options.peers) if options.against else None
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        if other:
            compare(rig, other, options)
            return
        for name in options.parts or parts:
            parts[name](rig, options)


if __name__ == "__main__":
    main()
