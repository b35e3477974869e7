"""Times a served model beside other pyfuncs, then loads it with mixed requests: python benchmarks/serving.py CAWA_CSV

Each model has its own `mlflow models serve`, and they are asked in turn.
"""

import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import psutil
from timing import HERE

import timl_dist as timl

CLIENTS, ROUNDS, REQUESTS_PER_ROUND = 16, 10, 1000


@contextmanager
def server(model: Path) -> Iterator[tuple[int, psutil.Process]]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    words = ["-m", "mlflow", "models", "serve", "-m", str(model), "--env-manager", "local", "--port", str(port)]
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    with subprocess.Popen(
        [sys.executable, *words], env=env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as run:
        try:
            while run.poll() is None:
                with suppress(ConnectionError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.2)
            yield port, psutil.Process(run.pid).children()[0]
        finally:
            run.terminate()


def body(frame: pd.DataFrame, **params: Any) -> bytes:
    return json.dumps(
        {"dataframe_split": json.loads(frame.to_json(orient="split", index=False)), "params": params}
    ).encode()


def post(link: HTTPConnection, content: bytes) -> tuple[int, bytes]:
    link.request("POST", "/invocations", content, {"Content-Type": "application/json"})
    return (answer := link.getresponse()).status, answer.read()


def compare(requests: dict[str, tuple[int, bytes]], repeats: int) -> None:
    """The first is the peer."""
    links = {name: HTTPConnection("127.0.0.1", port) for name, (port, _) in requests.items()}
    times_ms: dict[str, list[float]] = {name: [] for name in requests}
    for _ in range(repeats):
        for name, (_, content) in requests.items():
            started_s = time.perf_counter()
            assert (answer := post(links[name], content))[0] == 200, answer
            times_ms[name].append(1000 * (time.perf_counter() - started_s))
    medians = {name: np.median(times) for name, times in times_ms.items()}
    for name, median in medians.items():
        print(f"{name:44}{median:7.1f} ms{median / next(iter(medians.values())):6.2f}x", flush=True)


def load(port: int, process: psutil.Process, good: list[tuple[bytes, np.ndarray]], bad: list[bytes]) -> None:
    def client(seed: int) -> Counter[str]:
        rng, link, outcomes = np.random.default_rng(seed), HTTPConnection("127.0.0.1", port), Counter[str]()
        for _ in range(seed % CLIENTS, REQUESTS_PER_ROUND, CLIENTS):
            content, expected = (
                (bad[rng.integers(len(bad))], None) if rng.random() < 0.1 else good[rng.integers(len(good))]
            )
            status, answer = post(link, content)
            if expected is None or status != 200:
                outcomes[f"{'bad' if expected is None else 'good'} requests got {status}"] += 1
            else:
                found = [row["probability"] for row in json.loads(answer)["predictions"]]
                outcomes["right answers" if np.allclose(found, expected, 1e-5, 1e-6) else "wrong answers"] += 1
        return outcomes

    total, sizes, started_s = Counter[str](), [], time.perf_counter()
    with ThreadPoolExecutor(CLIENTS) as clients:
        for number in range(ROUNDS):
            total += sum(clients.map(client, range(number * CLIENTS, (number + 1) * CLIENTS)), Counter())
            sizes.append(round(process.memory_info().rss / 2**20))
    print(f"{dict(total)} in {time.perf_counter() - started_s:.0f} s. The server's MB after each thousand: {sizes}")


def main(source: str) -> None:
    import mlflow.pyfunc

    from timl_dist.serving.package import write_pyfunc

    table = pd.read_csv(source).filter(regex="^(sample_id|lat|lon|label_1|ndvi_)")
    labelled = table.groupby(table["label_1"] == "cotton").sample(10, random_state=0)
    fields = table.drop(columns="label_1").sample(1000, random_state=0)
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as servers:
        os.environ["MLFLOW_TRACKING_URI"], folder = f"sqlite:///{scratch}/mlflow.db", Path(scratch)
        columns = timl.Columns(id="sample_id", label="label_1", series=["ndvi_doy*"], groups=["region", "year"])
        timl.import_table(source, folder / "store", columns)
        os.chdir(folder)
        model = timl.load(timl.train("store", "run", settings={"train.steps": 50}).out)
        write_pyfunc(model.saved, folder / "meta")
        write_pyfunc(model.adapt(labelled, positive="cotton").saved, folder / "adapted")
        signature = mlflow.models.get_model_info("meta").signature
        for name, peer, its_signature in (
            ("nothing", "nothing", signature),
            ("bare", "nothing", None),
            ("forest", "forest", signature),
        ):
            (folder / "kind").write_text(peer)
            code = {"loader_module": "peer_pyfuncs", "code_paths": [str(HERE / "peer_pyfuncs.py")]}
            mlflow.pyfunc.save_model(name, data_path="kind", signature=its_signature, pip_requirements=[], **code)
        started = {
            name: servers.enter_context(server(folder / name))
            for name in ("nothing", "bare", "forest", "adapted", "meta")
        }
        port = {name: port for name, (port, _) in started.items()}
        one, many = body(fields[:1], positive="cotton"), body(pd.concat([labelled, fields]), positive="cotton")
        ones = {
            "does nothing": "nothing",
            "does nothing, with no signature": "bare",
            "adapted": "adapted",
            "zero-shot": "meta",
        }
        compare({f"1 row: {name}": (port[key], one) for name, key in ones.items()}, 500)
        compare({f"20 labels and 1,000 rows: {name}": (port[name], many) for name in ("forest", "meta")}, 30)

        good = [
            (body(fields[n : n + 1], positive=crop), model.predict(fields[n : n + 1], positive=crop))
            for n, crop in enumerate(model.spec.classes)
        ]
        for crop in ("cotton", "wheat", "rice"):
            support = table.groupby(table["label_1"] == crop).sample(10, random_state=0)
            expected = model.adapt(support, positive=crop).predict(fields[:50])
            good += [(body(pd.concat([support, fields[:50]]), positive=crop), expected)] * 3
        bad = [
            body(fields[:5].drop(columns="ndvi_doy001")),
            body(fields[:5].assign(ndvi_doy001=4321.0)),
            body(fields[:5].assign(ndvi_doy001=4321.5)).replace(b"4321.5", b"Infinity"),
            body(pd.concat([labelled[-10:], fields[:5]])),
            body(pd.concat([labelled, fields[:5]]), steps=10**6),
            b"{",
        ]
        load(*started["meta"], [(content, expected["probability"].to_numpy()) for content, expected in good], bad)


if __name__ == "__main__":
    main(str(Path(sys.argv[1]).resolve()))
