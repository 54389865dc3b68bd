"""Disaggregated prefill and decode in real servers. Run it with scripts/test-servers."""

import contextlib
import hashlib
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from servers import FOLDER, START_SECONDS, Sglang, Vllm


def story(thing, colour):
    return f"Anna hides the {thing} under a {colour} stone. " * 8 + "What does Anna hide? She hides"


PROMPTS = [
    "The capital of France is",
    "def fibonacci(n):",
    " ".join(f"{n} times two is {2 * n}." for n in range(1, 20)),
    story("key", "green"),
]
OTHER_STORY = story("cat", "blue")  # of as many tokens


@contextlib.contextmanager
def running(kind, role, library):
    server = kind(role, library)
    try:
        yield server
    finally:
        server.kill()


def tokens_of_one_server(kind):
    """They involve no transfer, so they are kept until a file of this folder changes."""
    sources = sorted(path for path in Path(__file__).parent.iterdir() if path.is_file())
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()
    record = FOLDER / f"tokens-{kind.__name__.lower()}-{digest[:16]}.json"
    if not record.exists():
        with running(kind, "single", "none") as server:
            server.await_start()
            tokens = {prompt: server.generate(prompt) for prompt in [*PROMPTS, OTHER_STORY]}
        record.write_text(json.dumps(tokens))
    return json.loads(record.read_text())


def tokens_of_two(prefill, decode):
    with ThreadPoolExecutor(len(PROMPTS)) as pool:
        return list(pool.map(lambda text: decode.generate_after(prefill, text, text), PROMPTS))


@pytest.fixture(params=[Vllm, Sglang], ids=["vllm", "sglang"])
def kind(request):
    return request.param


def test_one_server_tells_the_two_stories_apart(kind):
    """Past the first token, which SGLang's prefill server hands over beside the cache."""
    tokens = tokens_of_one_server(kind)
    assert tokens[OTHER_STORY][1:] != tokens[PROMPTS[-1]][1:]


@pytest.mark.parametrize("library", ["nixl", "mooncake"])
def test_two_servers_give_the_tokens_of_one(kind, library):
    expected = tokens_of_one_server(kind)
    wanted = [expected[prompt] for prompt in PROMPTS]
    with running(kind, "decode", library) as decode:
        with running(kind, "prefill", library) as prefill:
            assert tokens_of_two(prefill.await_start(), decode.await_start()) == wanted

            # The control. A decode server that computed the cache itself would tell its own story.
            crossed = decode.generate_after(prefill, OTHER_STORY, PROMPTS[-1])
            assert crossed == expected[OTHER_STORY]

        with running(kind, "prefill", library) as replacement:
            assert tokens_of_two(replacement.await_start(), decode) == wanted


def test_sglang_offloads_its_cache_to_files(tmp_path):
    program = Path(__file__).with_name("sglang_file_cache.py")
    command = [sys.executable, "-m", "iris_shmem.run", program, tmp_path]
    subprocess.run(command, check=True, timeout=START_SECONDS)
