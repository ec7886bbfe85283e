"""A stand-in for llama-server, for faults that a real one cannot be made to show. Set it up with scripted.py.

It answers at once and reports made-up timings. Its speed and faults follow from its flags, by the rules in the
scenario file that is its first argument. It uses the standard library alone, so that it starts quickly.
"""

import json
import math
import os
import re
import sys
import threading
import time
from pathlib import Path
from random import Random
from socketserver import StreamRequestHandler, ThreadingTCPServer
from zlib import crc32

BEHAVIOUR = {
    "round_ms": 20.0,  # one pass of the target
    "draft_token_ms": 0.5,
    "crowding_ms": 0.5,  # on the scripted clock, for each token that another busy slot adds to a round
    "prompt_token_ms": 0.5,
    "acceptance": 0.8,  # of each drafted token, given those before it
    "jitter": 0.01,  # each request's time is off by up to this share
    "sleep": 0.0,  # the share of its reported time that it really takes
    "memory_mib": 1000.0,  # on the scripted GPU, beside the KV cache
    "kv_noise": 0.0,  # moves log-probabilities by up to this much
    "fault": "",
}
FAULTS = (
    *("speculation-off", "never-drafts", "no-gpu", "partial-offload", "cpu-attention", "spill"),
    *("shrunk-context", "lowered-ubatch", "other-kv-type", "oom-at-load"),
    *("looping", "garbage", "empty", "lying-timings", "remembers-prompts", "ignores-cache-prompt", "no-prefix-reuse"),
    *("dies-at-depth", "garbage-at-depth", "dies-on-image", "cycles", "decay", "leak", "drift", "forgets"),
    *("throttled-once", "cycles-once", "stalls-one", "pool-full", "ignores-grammar"),
)
OPTIONS = {
    "--version": None,
    "-m, --model FNAME": None,
    "-mm, --mmproj FILE": None,
    "-md, --spec-draft-model FNAME": None,
    "-c, --ctx-size N": "0",
    "-b, --batch-size N": "2048",
    "-ub, --ubatch-size N": "512",
    "-t, --threads N": "-1",
    "-np, --parallel N": "-1",
    "-ngl, --n-gpu-layers N": "auto",
    "-fa, --flash-attn [on|off|auto]": "auto",
    "-fit, --fit [on|off]": "on",
    "-kvu, --kv-unified": None,
    "-cram, --cache-ram N": "8192",
    "-ctk, --cache-type-k [f16|q8_0|q4_0]": "f16",
    "-ctv, --cache-type-v [f16|q8_0|q4_0]": "f16",
    "--spec-type none,draft-simple,ngram-mod": "none",
    "--spec-draft-n-max N": "16",
    "--spec-draft-n-min N": "0",
    "--spec-draft-p-min P": "0",
    "--spec-ngram-mod-n-match N": "24",
    "--spec-ngram-mod-n-min N": "48",
    "--spec-ngram-mod-n-max N": "64",
    "--temp N": "0.8",
    "--jinja": None,
    "-lv, --log-verbosity N": "3",
    "--host HOST": "127.0.0.1",
    "--port PORT": "8080",
}
STALL_MS = 1e9
TRAINED_CONTEXT, LAYERS = 8192, 4
KV_MIB_PER_TOKEN = {"f16": 1 / 512, "q8_0": 8.5 / 16 / 512, "q4_0": 4.5 / 16 / 512}  # as in scripted.py's model
WORDS = [f" {a}{b}{c}{d}" for a in "bdfklmnprst" for b in "aeiou" for c in "lmnrst" for d in "aeiou"]
CODES = range(1000, 10_000)  # these numbers are their own tokens, so that any launch can write them
PIECES = {code: f" {code}" for code in CODES}


def tokenize(text):
    pieces = re.findall(r" ?[A-Za-z]+| ?\d+|\s+|.", text)
    ids = [int(one) if re.fullmatch(r" [1-9]\d{3}", one) else crc32(one.encode()) >> 1 for one in pieces]
    PIECES.update(zip(ids, pieces, strict=True))
    return ids


VOCABULARY = tokenize("".join(WORDS))


def read_flags(argv):
    """By long name, with the defaults."""
    flags, spellings = {}, {}
    for signature, default in OPTIONS.items():
        names = re.findall(r"(?:^| )(-[\w-]+)", signature)
        spellings |= dict.fromkeys(names, (names[-1], not signature.endswith(names[-1])))
        flags[names[-1]] = default
    words = iter(argv)
    for word in words:
        if word not in spellings:
            sys.exit(f"error: invalid argument: {word}")
        name, takes_value = spellings[word]
        flags[name] = next(words) if takes_value else "on"
    return flags


def template(messages):
    def text(content):
        return content if isinstance(content, str) else "".join(part.get("text", "") for part in content or ())

    return "".join(f"<{one['role']}>\n{text(one.get('content'))}\n" for one in messages) + "<assistant>\n"


class Model:
    def __init__(self, scenario, flags):
        self.flags, self.folder = flags, scenario.parent
        self.does = dict(BEHAVIOUR)
        for rule in json.loads(scenario.read_text()):
            if all(re.fullmatch(str(value), flags[name] or "") for name, value in rule.pop("when").items()):
                self.does |= rule
        self.fault = self.does["fault"]
        if self.fault.endswith("-once"):
            self.fault = "" if (self.folder / "happened").exists() else self.fault.removesuffix("-once")
        self.context = (int(flags["--ctx-size"]) or TRAINED_CONTEXT) // (2 if self.fault == "shrunk-context" else 1)
        self.speculates = flags["--spec-type"] != "none" and self.fault != "speculation-off"
        most = flags["--spec-ngram-mod-n-max" if flags["--spec-type"] == "ngram-mod" else "--spec-draft-n-max"]
        self.draft = int(most) if self.speculates and self.fault != "never-drafts" else 0
        self.kv_mib = self.context * KV_MIB_PER_TOKEN[flags["--cache-type-k"]]
        self.slots = int(flags["--parallel"]) if int(flags["--parallel"]) > 0 else 4
        if int(flags["--parallel"]) > 0 and not flags["--kv-unified"]:
            self.context //= self.slots
        self.free_slots, self.lock = threading.Semaphore(self.slots), threading.Lock()
        self.caches, self.seen, self.chats = [], set(), 0  # the caches are in the order of their last use

    def load(self):
        if self.fault == "oom-at-load":
            sys.exit("ggml_backend_cuda_buffer_type_alloc_buffer: cudaMalloc failed: out of memory")
        fault, flags = self.fault, self.flags
        device = "CPU" if fault == "no-gpu" else "CUDA0"
        key, value = (
            ("q4_0", "q4_0") if fault == "other-kv-type" else (flags["--cache-type-k"], flags["--cache-type-v"])
        )
        print(
            f"load_tensors: offloaded {LAYERS + (fault != 'partial-offload')}/{LAYERS + 1} layers to GPU",
            f"load_tensors: {device} model buffer size = {self.does['memory_mib']:.2f} MiB",
            f"llama_context: n_batch = {flags['--batch-size']}",
            f"llama_context: n_ubatch = {16 if fault == 'lowered-ubatch' else flags['--ubatch-size']}",
            f"llama_kv_cache: {device} KV buffer size = {self.kv_mib:.2f} MiB",
            f"llama_kv_cache: size = {self.kv_mib:.2f} MiB, K ({key}): 1 MiB, V ({value}): 1 MiB",
            f"sched_reserve: graph splits = {66 if fault == 'cpu-attention' else 2}",
            sep="\n",
            flush=True,
        )
        self.publish()

    def publish(self):
        """What the scripted GPU reads."""
        used_mib = (self.does["memory_mib"] + self.kv_mib) * (0.5 if self.fault == "spill" else 1)
        used_mib += 40 * self.chats * (self.fault == "leak")
        state = {"pid": os.getpid(), "used_mib": used_mib, "throttled": "thermal" * (self.fault == "throttled")}
        scratch = self.folder / f"gpu-{os.getpid()}.json"
        scratch.write_text(json.dumps(state))
        scratch.replace(self.folder / "gpu.json")

    def likeliest(self, ids):
        """Twenty tokens and their log-probabilities. A number that followed the last five tokens before is recalled."""
        start = hash(tuple(ids[-4:]))
        tokens = [VOCABULARY[(start + rank) % len(VOCABULARY)] for rank in range(20)]
        if PIECES.get(ids[-1]) == " is" and self.fault != "forgets":
            earlier = (ids[at] for at in range(5, len(ids)) if ids[at - 5 : at] == ids[-5:])
            tokens[0] = next((token for token in earlier if token in CODES), tokens[0])
        logits = [-rank - self.does["kv_noise"] * (rank % 2) for rank in range(20)]
        total = math.log(sum(map(math.exp, logits)))
        return {token: logit - total for token, logit in zip(tokens, logits, strict=True)}

    def write(self, prompt, count, random, greedy):
        """Each token with its probabilities, which are worked out for greedy text alone."""
        deep = len(prompt) > 0.8 * self.context
        fault = "garbage" if self.fault == "garbage-at-depth" and deep else self.fault
        if fault in ("looping", "garbage", "empty"):
            return [(tokenize({"looping": " again", "garbage": "\ufffd", "empty": " "}[fault])[0], {})] * count
        if not greedy:
            return [(random.choice(VOCABULARY), {}) for _ in range(count)]
        ids, written = list(prompt), []
        for position in range(count):
            top = self.likeliest(ids)
            ids.append(list(top)[6 if fault == "drift" and self.draft and position % 8 == 7 else 0])
            written.append((ids[-1], top))
        return written

    def slowness(self, prompt):
        if self.fault == "remembers-prompts" and tuple(prompt) in self.seen:
            return 0.05
        slow = {
            "cycles": 3 if self.chats % 7 >= 4 else 1,
            "decay": 1 + 0.04 * self.chats,
            "lying-timings": 0.001,
            "throttled": 10,
        }
        return slow.get(self.fault, 1) * (1 + self.does["jitter"] * Random().uniform(-1, 1))

    def take_cache(self, prompt):
        """How much of the prompt a slot holds, or the host's memory. That cache is used up, unless it shares little."""

        def shared(cache):
            differing = (at for at, (a, b) in enumerate(zip([*cache, None], prompt, strict=False)) if a != b)
            return min(next(differing, len(prompt)), len(prompt) - 1)

        self.caches = self.caches[-(self.slots + (64 if int(self.flags["--cache-ram"]) else 0)) :]
        best = max(self.caches, key=shared, default=[])
        if best and 2 * shared(best) > len(best):
            self.caches.remove(best)
        return shared(best)

    def generate(self, prompt, count, body, chat):
        """Yields each token, its probabilities, the running timings, and the time that it takes alone and crowded."""
        if self.fault == "dies-at-depth" and len(prompt) > 0.8 * self.context:
            self.abort()
        if self.fault == "dies-on-image" and "image_url" in json.dumps(body.get("messages")):
            self.abort()
        reuses = self.fault == "ignores-cache-prompt" or (body.get("cache_prompt") and self.fault != "no-prefix-reuse")
        with self.lock:
            cached = self.take_cache(prompt) * bool(reuses)
            if body.get("grammar") and self.fault != "ignores-grammar":
                written = [(int(token), {}) for token in re.findall(r"\d+", body["grammar"])]
            else:
                written = self.write(prompt, count, Random(hash((*prompt, body.get("seed") or 0))), greedy=not chat)
            slowness = self.slowness(prompt)
            self.seen.add(tuple(prompt))
            self.caches.append(prompt + [token for token, _ in written[:-1]])
            self.chats += chat
            stalls = self.fault == "stalls-one" and self.chats == 4
            self.publish()
        random = Random(hash((*prompt, *(token for token, _ in written))))  # the counts follow from the text
        truth = 1000 if self.fault == "lying-timings" else 1
        if self.fault and self.does["fault"].endswith("-once") and self.chats > 1:
            (self.folder / "happened").touch()
        prompt_ms = (len(prompt) - cached) * self.does["prompt_token_ms"] * slowness
        timings = {"cache_n": cached, "prompt_n": len(prompt) - cached, "prompt_ms": prompt_ms}
        done, clock_ms, drafted, accepted = 1, 0.001, 0, 0
        yield *written[0], timings | {"predicted_n": 1, "predicted_ms": clock_ms}, prompt_ms * truth, 0
        while done < count:
            draft = min(self.draft, count - done - 1)
            run = next((at for at in range(draft) if random.random() >= self.does["acceptance"]), draft)
            round_ms = (self.does["round_ms"] + draft * self.does["draft_token_ms"]) * slowness
            times = (STALL_MS if stalls else round_ms * truth), (1 + draft) * self.does["crowding_ms"]
            clock_ms, drafted, accepted = clock_ms + round_ms, drafted + draft, accepted + run
            timings |= {"predicted_n": done + run + 1, "predicted_ms": clock_ms}
            timings |= {"draft_n": drafted, "draft_n_accepted": accepted} if drafted else {}
            for token, top in written[done : done + run + 1]:
                yield token, {} if draft else top, dict(timings), *times
                times = 0, 0
            done += run + 1

    def abort(self):
        print("ggml-cuda.cu:97: CUDA error: out of memory", flush=True)
        os._exit(134)


class Handler(StreamRequestHandler):
    """One request a connection. Importing http.server would double the start, and the tests make thousands."""

    wbufsize = -1

    def handle(self):
        method, self.path, _ = self.rfile.readline().decode().split()
        headers = dict(line.lower().split(b":", 1) for line in iter(lambda: self.rfile.readline().strip(), b""))
        self.is_in_real_time = b"scripted-clock" not in headers
        if method == "GET":
            self.get()
        else:
            self.post(json.loads(self.rfile.read(int(headers[b"content-length"]))))

    def get(self):
        model = self.server.model
        props = {
            "default_generation_settings": {"n_ctx": model.context},
            "total_slots": model.slots,
            "model_path": model.flags["--model"],
            "modalities": {"vision": bool(model.flags["--mmproj"])},
        }
        slots = [{"n_ctx": model.context, "speculative": model.speculates}]
        self.answer({"/health": {"status": "ok"}, "/props": props, "/slots": slots}[self.path])

    def post(self, body):
        if self.path == "/tokenize":
            self.answer({"tokens": tokenize(body["content"])})
        elif self.path == "/apply-template":
            self.answer({"prompt": template(body["messages"])})
        elif self.path == "/completion":
            with self.server.model.free_slots:
                self.stream(body["prompt"], body["n_predict"], body, chat=False)
        else:
            with self.server.model.free_slots:
                self.stream(tokenize(template(body["messages"])), body["max_tokens"], body, chat=True)

    def stream(self, prompt, count, body, chat):
        model = self.server.model
        if len(prompt) >= model.context:
            self.answer({"error": {"code": 400, "message": "request exceeds the available context size"}}, 400)
            return
        self.start(200, "text/event-stream")
        self.send({"prompt_progress": {"processed": 0}})
        self.wfile.flush()
        if model.fault == "pool-full" and model.chats > 2:
            self.send({"error": {"code": 500, "message": "Context size has been exceeded."}})
            return
        count = min(count, model.context - len(prompt))
        for token, top, timings, takes_ms, crowding_ms in model.generate(prompt, count, body, chat):
            really = model.does["sleep"] or model.fault == "lying-timings" or takes_ms == STALL_MS
            if really and self.is_in_real_time:
                time.sleep(really * takes_ms / 1000)
            piece = PIECES.get(token, f" {token}")
            event = {"content": piece, "tokens": [token]}
            if body.get("n_probs"):
                listed = [{"id": one, "logprob": logprob} for one, logprob in top.items()]
                event["completion_probabilities"] = [{"id": token, "top_logprobs": listed}]
            event = {"choices": [{"delta": {"content": piece}}]} if chat else event
            self.send(event | {"timings": timings, "takes_ms": takes_ms, "crowding_ms": crowding_ms})
            if timings["predicted_n"] == 1 or really:
                self.wfile.flush()
        end = {"choices": [{"delta": {}, "finish_reason": "length"}]} if chat else {"stop": True, "stop_type": "limit"}
        self.send(end | {"timings": timings, "takes_ms": 0, "crowding_ms": 0})
        self.wfile.write(b"data: [DONE]\n\n" * chat)

    def send(self, event):
        self.wfile.write(f"data: {json.dumps(event)}\n\n".encode())

    def answer(self, document, status=200):
        self.start(status, "application/json")
        self.wfile.write(json.dumps(document).encode())

    def start(self, status, content_type):
        self.wfile.write(f"HTTP/1.0 {status} Scripted\r\nContent-Type: {content_type}\r\n\r\n".encode())


class Server(ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True
    request_queue_size = 256


def main(scenario, *argv):
    if "--help" in argv:
        for signature, default in OPTIONS.items():
            print(f"{signature}\n{'':40}scripted" + f" (default: {default})" * bool(default))
    elif "--list-devices" in argv:
        print("Available devices:")
    elif "--version" in argv:
        print("version: 1 (scripted)")
    else:
        model = Model(Path(scenario), read_flags(argv))
        model.load()
        with Server((model.flags["--host"], int(model.flags["--port"])), Handler) as server:
            server.model = model
            server.serve_forever()


if __name__ == "__main__":
    main(*sys.argv[1:])
