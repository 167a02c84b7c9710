"""Four processes talk in one conversation. Each turn runs once, in its sender's process, and sees all before it."""

import multiprocessing
import tempfile
from pathlib import Path

import greenroom


def worker(store: Path, name: str) -> None:
    def llm(prompt: dict) -> str:
        return f"{name} has read {len(prompt['messages'])} messages"

    with greenroom.Runtime(store) as rt:
        room = rt.define("room", llm=llm)("lobby")
        for number in range(2):
            room.chat(f"message {number} from {name}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        store = Path(folder, "shared.db")
        start = multiprocessing.get_context("spawn")
        workers = [start.Process(target=worker, args=(store, f"worker {number}")) for number in range(4)]
        for process in workers:
            process.start()
        for process in workers:
            process.join()
        with greenroom.Runtime(store) as rt:
            history = rt.get("room/lobby").history()
        for message in history:
            print(f"{message['role']:>9}: {message['content']}")
        assert len(history) == 16
