"""Reads a stack, and says from its files and function names what the thread is doing."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .frames import Place

    Frame = tuple[str, int, str, bool]  # file, line, function, and whether it is the user's

MAX_FRAMES = 40
# Those whose ranks are judged by their stacks alone.
FRAMEWORKS = ("jax", "tensorflow", "keras", "tf_keras", "mxnet", "paddle", "xgboost", "horovod")
_C10D = "torch/distributed/distributed_c10d.py"

# The start of a file's name, a function or "" for any, the activity, and what users call it.
# The first line that matches any frame decides.
_ACTIVITIES = (
    ("torch/utils/data/_utils/worker.py", "_worker_loop", "loader-worker", ""),
    ("multiprocessing/resource_tracker.py", "main", "helping", ""),
    ("multiprocessing/forkserver.py", "main", "helping", ""),
    ("multiprocessing/managers.py", "serve_forever", "helping", ""),
    ("torch/_inductor/compile_worker/__main__.py", "", "helping", ""),
    ("mxnet/kvstore/kvstore_server.py", "run", "serving", ""),
    ("mxnet/kvstore/kvstore_server.py", "_init_kvstore_server_module", "serving", ""),
    ("mxnet/kvstore_server.py", "", "serving", ""),
    ("tensorflow/python/training/server_lib.py", "join", "serving", ""),
    ("tensorflow/python/training/checkpoint_utils.py", "wait_for_new_checkpoint", "serving", ""),
    ("tensorflow/python/distribute/coordinator/", "join", "serving", ""),
    ("tensorflow/python/distribute/coordinator/", "fetch", "serving", ""),
    ("paddle/distributed/fleet/", "run_server", "serving", ""),
    ("torch/distributed/rpc/api.py", "shutdown", "serving", ""),
    ("xgboost/tracker.py", "", "serving", ""),
    ("torch/distributed/elastic/agent/", "_exit_barrier", "finished", ""),
    ("torch/_dynamo/convert_frame.py", "", "compiling", ""),
    ("torch/_inductor/compile_fx.py", "", "compiling", ""),
    ("torch/utils/cpp_extension.py", "", "compiling", ""),
    ("triton/compiler/", "", "compiling", ""),
    ("triton/runtime/autotuner.py", "_bench", "compiling", ""),
    ("jax/_src/compiler.py", "", "compiling", ""),
    ("jax/_src/interpreters/partial_eval.py", "", "compiling", ""),
    ("tensorflow/python/framework/func_graph.py", "func_graph_from_py_func", "compiling", ""),
    (_C10D, "init_process_group", "joining", "init_process_group"),
    ("torch/distributed/elastic/agent/", "_rendezvous", "joining", "torchrun's rendezvous"),
    ("torch/distributed/elastic/rendezvous/", "create_handler", "joining", "torchrun's rendezvous"),
    ("jax/_src/distributed.py", "initialize", "joining", "jax.distributed.initialize"),
    ("mxnet/kvstore", "create", "joining", "kvstore.create"),
    ("tensorflow/python/distribute/", "_initialize_multi_worker", "joining", "tf.distribute"),
    ("paddle/distributed/parallel.py", "init_parallel_env", "joining", "init_parallel_env"),
    ("xgboost/collective.py", "init", "joining", "collective.init"),
    ("torch/distributed/launcher/api.py", "", "launching", ""),
    ("torch/multiprocessing/spawn.py", "join", "launching", ""),
    ("paddle/distributed/launch/", "", "launching", ""),
    ("deepspeed/launcher/", "", "launching", ""),
    ("accelerate/commands/launch.py", "", "launching", ""),
    ("torch/utils/data/dataloader.py", "_try_get_data", "loading", ""),
    (_C10D, "destroy_process_group", "leaving", ""),
    ("jax/_src/distributed.py", "shutdown", "leaving", ""),
    ("threading.py", "_shutdown", "exiting", ""),
    ("multiprocessing/util.py", "_exit_function", "exiting", ""),
)
# The same, by the start of a function's name, for the frames inside the user's innermost call.
_CALLS = (
    ("torch/distributed/utils.py", "_verify_param_shape_", "communicating", "DDP's set-up"),
    ("torch/distributed/utils.py", "_sync_params_and_buffers", "communicating", "DDP's set-up"),
    ("torch/nn/parallel/distributed.py", "_distributed_broadcast_", "communicating", "broadcast"),
    ("http/client.py", "read", "transferring", ""),
    ("urllib3/response.py", "", "transferring", ""),
    ("huggingface_hub/file_download.py", "", "transferring", ""),
    ("huggingface_hub/_snapshot_download.py", "", "transferring", ""),
    ("torch/hub.py", "download_url_to_file", "transferring", ""),
    ("s3transfer/", "", "transferring", ""),
    ("torch/serialization.py", "save", "transferring", ""),
    ("torch/serialization.py", "load", "transferring", ""),
    ("safetensors/", "", "transferring", ""),
)


class Reader:
    def __init__(self, standard_library: str, folder: str) -> None:
        """Files of the user's in `folder` are named from there."""
        self._standard_library = standard_library.rstrip("/") + "/"
        self._folder = folder.rstrip("/") + "/"
        self._files: dict[str, tuple[str, bool]] = {}
        self._rules: dict[tuple[str, str], int] = {}

    def frame(self, path: str, line: int | None, function: str) -> Frame:
        if path not in self._files:
            if len(self._files) > 2000:  # generated code has a new name each time
                self._files.clear()
            file, is_users = self._shorten(path)
            self._files[path] = (file[-160:], is_users)
        file, is_users = self._files[path]
        return (file, max(line or 0, 0), function[:80], is_users)

    def _shorten(self, path: str) -> tuple[str, bool]:
        for packages in ("/site-packages/", "/dist-packages/"):
            if packages in path:
                return path.rpartition(packages)[2], False
        if path.startswith(self._standard_library):
            return path[len(self._standard_library) :], False
        if path.startswith(self._folder) and self._folder != "/":
            return path[len(self._folder) :], True
        return path, not path.startswith("<frozen ")

    def read(self, places: list[Place]) -> list[Frame]:
        """Innermost first. A forked process's stack ends where its parent's frames begin."""
        stack: list[Frame] = []
        for code, line, _, _ in places:
            stack.append(self.frame(code.co_filename, line, code.co_name))
            if stack[-1][0] == "multiprocessing/process.py" and code.co_name == "_bootstrap":
                break
        return stack

    def activity(self, stack: list[Frame]) -> tuple[str, str]:
        """What a main thread is doing, and the name of the framework's call that it is in."""
        if not stack:
            return "exiting", ""
        first = min(self._rule(file, function) for file, _, function, _ in stack)
        activity, call = _ACTIVITIES[first][2:] if first < len(_ACTIVITIES) else ("", "")
        inside = []  # the call that the user's code has made
        for frame in stack:
            if frame[3]:
                break
            inside.append(frame)
        if is_importing(inside) and activity in ("", "joining"):
            return "importing", ""
        if activity:
            return activity, call
        for file, _, function, _ in reversed(inside):
            if file == _C10D:
                return "communicating", function
        for start, name, activity, call in _CALLS:
            if any(frame[0].startswith(start) and frame[2].startswith(name) for frame in inside):
                return activity, call
        for file, _, function, _ in reversed(inside):
            package = file.partition("/")[0]
            if package == "torch":
                is_backward = any(frame[0].startswith("torch/autograd/") for frame in inside)
                return ("backward", "backward") if is_backward else ("computing", "")
            if package in FRAMEWORKS:
                is_named = not function.startswith(("_", "<")) and "wrap" not in function
                is_named = is_named and "error_handler" not in function
                return "framework", f"{package}'s {function}" if is_named else package
        return "", ""

    def _rule(self, file: str, function: str) -> int:
        if (file, function) not in self._rules:
            if len(self._rules) > 5000:
                self._rules.clear()
            matches = (
                index
                for index, (start, name, _, _) in enumerate(_ACTIVITIES)
                if file.startswith(start) and name in ("", function)
            )
            self._rules[file, function] = next(matches, len(_ACTIVITIES))
        return self._rules[file, function]


def is_importing(stack: list[Frame]) -> bool:
    return any(frame[0].startswith("<frozen importlib") for frame in stack)


def bounded(stack: list[Frame]) -> list[Frame]:
    """Cut a deep stack down, keeping both its ends and, before other frames, the user's."""
    if len(stack) <= MAX_FRAMES:
        return stack
    users = [index for index, frame in enumerate(stack) if frame[3]]
    kept = {*users[:12], *users[-12:], len(stack) - 1}
    for index in range(len(stack)):
        if len(kept) < MAX_FRAMES:
            kept.add(index)
    return [stack[index] for index in sorted(kept)]
