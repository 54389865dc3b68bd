"""Real vLLM and SGLang servers on a CPU under iris-run, behind one interface."""

import contextlib
import itertools
import json
import os
import signal
import subprocess
import sys
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

FOLDER = Path(os.environ.get("SERVERS_FOLDER", "build-servers")).resolve()
MODEL = FOLDER / "model"
HOST = "10.79.0.1"  # of scripts/test-servers. Servers go by such an address, not by loopback.
NEW_TOKENS = 12
START_SECONDS, REQUEST_SECONDS = 600, 180

_ports = itertools.count(29000, 20)
_requests = itertools.count(1)


class Server:
    """`role` is "prefill", "decode" or "single", and `library` is "nixl" or "mooncake"."""

    def __init__(self, role, library):
        self.role, self.library, self.port = role, library, next(_ports)
        self.name = f"{type(self).__name__.lower()}-{library}-{role}-{next(_requests)}"
        self.log = FOLDER / "logs" / f"{self.name}.log"
        command, variables = self.command()
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "iris_shmem.run", *map(str, command)],
                env={**os.environ, **variables},
                stdout=log,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )

    def get(self, path, body=None):
        data = body and json.dumps(body).encode()
        headers = {"Content-Type": "application/json"}
        request = urllib.request.Request(f"http://127.0.0.1:{self.port}{path}", data, headers)
        with urllib.request.urlopen(request, timeout=REQUEST_SECONDS) as answer:
            return answer.read().decode()

    def await_start(self):
        deadline = time.monotonic() + START_SECONDS
        while self.process.poll() is None and time.monotonic() < deadline:
            with contextlib.suppress(OSError):
                self.get(self.READY)
                return self
            time.sleep(0.5)
        raise AssertionError(f"it did not start:\n{self.log.read_text()[-4000:]}")

    def kill(self):
        if self.process.returncode is None:
            os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()


def side_by_side(prefill, decode):
    """As a router does, sends both halves of a request at once. Gives decode's answer."""
    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(prefill)
        tokens = decode()
        first.result()
        return tokens


class Vllm(Server):
    READY = "/health"
    CONNECTORS = {"nixl": "NixlConnector", "mooncake": "MooncakeConnector"}
    ROLES = {"prefill": "kv_producer", "decode": "kv_consumer"}

    def command(self):
        command = f"""serve {MODEL} --host 127.0.0.1 --port {self.port} --dtype float32
            --enforce-eager --max-model-len 1024 --block-size 32 --no-enable-prefix-caching
            --kv-cache-memory-bytes {128 << 20} --worker-cls vllm_cpu_worker.Worker
            --compilation-config {{"custom_ops":["none"]}}""".split()
        if self.role != "single":
            transfer = {
                "kv_connector": self.CONNECTORS[self.library],
                "kv_role": self.ROLES[self.role],
                "kv_buffer_device": "cpu",
                "kv_load_failure_policy": "fail",
                "engine_id": self.name,
            }
            command += ["--kv-transfer-config", json.dumps(transfer)]
        return ["vllm", *command], {
            "VLLM_HOST_IP": HOST,
            "VLLM_NIXL_SIDE_CHANNEL_HOST": HOST,
            "VLLM_NIXL_SIDE_CHANNEL_PORT": str(self.port + 1),
            "VLLM_MOONCAKE_BOOTSTRAP_PORT": str(self.port + 2),
            "VLLM_PORT": str(self.port + 5),
            "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
            "VLLM_USE_V2_MODEL_RUNNER": "0",
            "VLLM_CPU_OMP_THREADS_BIND": "nobind",
        }

    def complete(self, prompt, count=NEW_TOKENS, **transfer):
        body = {"prompt": prompt, "max_tokens": count, "temperature": 0, "ignore_eos": True}
        body |= {"return_token_ids": True, "kv_transfer_params": transfer or None}
        return json.loads(self.get("/v1/completions", body))

    def generate(self, prompt, **transfer):
        return self.complete(prompt, **transfer)["choices"][0]["token_ids"]

    def generate_after(self, prefill, prefilled, prompt):
        if self.library == "nixl":
            answer = prefill.complete(prefilled, 1, do_remote_decode=True)
            return self.generate(prompt, **answer["kv_transfer_params"])
        transfer_id = f"transfer-{next(_requests)}"
        return side_by_side(
            lambda: prefill.complete(prefilled, 1, do_remote_decode=True, transfer_id=transfer_id),
            lambda: self.generate(
                prompt,
                do_remote_prefill=True,
                transfer_id=transfer_id,
                remote_engine_id=prefill.name,
                remote_bootstrap_addr=f"http://{HOST}:{prefill.port + 2}",
            ),
        )


class Sglang(Server):
    READY = "/model_info"

    def command(self):
        command = f"""-m sglang_cpu_server --model-path {MODEL} --host 0.0.0.0
            --port {self.port} --nccl-port {self.port + 1} --device cpu --dtype float32
            --attention-backend torch_native --sampling-backend pytorch --grammar-backend none
            --max-total-tokens 2048 --max-running-requests 8 --context-length 1024
            --disable-radix-cache --disable-overlap-schedule --skip-server-warmup""".split()
        if self.role != "single":
            command += ["--disaggregation-mode", self.role]
            command += ["--disaggregation-transfer-backend", self.library]
            command += ["--disaggregation-bootstrap-port", self.port + 2]
        if self.role == "decode":
            command += ["--disaggregation-decode-retraction-backup", "none"]
        return [sys.executable, *command], {"SGLANG_USE_CPU_ENGINE": "1", "SGLANG_HOST_IP": HOST}

    def generate(self, prompt, **transfer):
        sampling = {"temperature": 0, "max_new_tokens": NEW_TOKENS, "ignore_eos": True}
        body = {"text": prompt, "sampling_params": sampling, **transfer}
        return json.loads(self.get("/generate", body))["output_ids"]

    def generate_after(self, prefill, prefilled, prompt):
        room = {"bootstrap_host": HOST, "bootstrap_port": prefill.port + 2}
        room["bootstrap_room"] = next(_requests)
        return side_by_side(
            lambda: prefill.generate(prefilled, **room), lambda: self.generate(prompt, **room)
        )
