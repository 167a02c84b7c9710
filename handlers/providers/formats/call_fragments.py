"""Putting together the streamed tool calls of Chat Completions.

OpenAI gives each call an index, and its id and name once. Compatible servers may repeat any of the three, leave it
out, or give every call the same one.
"""

from __future__ import annotations

from greenroom.protocol.data import JsonObject


class StreamedCall:
    def __init__(self, index: int | None, place: int) -> None:
        self.index = index
        self.place = place
        self.id: str | None = None
        self.name = ""
        self.native: JsonObject | None = None
        self.pieces: list[str] = []
        self._scanned = self._depth = self._shown = 0
        self._in_string = self._escaped = self._began = False

    @property
    def is_whole(self) -> bool:
        """Whether the arguments have closed. Each piece is scanned once, however often this is asked."""
        for character in "".join(self.pieces[self._scanned :]):
            if self._escaped:
                self._escaped = False
            elif self._in_string:
                self._escaped, self._in_string = character == "\\", character != '"'
            elif character == '"':
                self._in_string = True
            elif character in "{}":
                self._began = True
                self._depth += 1 if character == "{" else -1
        self._scanned = len(self.pieces)
        return self._began and self._depth <= 0

    def take_unshown(self) -> str:
        """The arguments that have come since this was last asked. A start that `add` may yet replace is held back."""
        if not self.name or (not self._shown and len(self.pieces) < 8 and "".join(self.pieces).strip() in "{}"):
            return ""
        unshown, self._shown = "".join(self.pieces[self._shown :]), len(self.pieces)
        return unshown

    def starts_again(self, arguments: str) -> bool:
        return arguments.lstrip().startswith("{") and self.is_whole

    def add(self, arguments: str) -> None:
        if self.starts_again(arguments):
            # Some servers send `{}` before or after the real arguments, or send them all again at the end.
            if arguments.strip() == "{}" or arguments == "".join(self.pieces):
                return
            if "".join(self.pieces).strip() == "{}":
                self.pieces, self._scanned, self._began = [], 0, False
        if arguments:
            self.pieces.append(arguments)


class StreamedCalls:
    def __init__(self) -> None:
        self.calls: list[StreamedCall] = []
        self._by_index: dict[int, StreamedCall] = {}
        self._by_id: dict[str, StreamedCall] = {}

    def add(
        self, index: int | None, call_id: str | None, name: str | None, arguments: str, *, whole: bool
    ) -> StreamedCall:
        """Add a fragment to the call that it belongs to, and return that."""
        call = None if whole else self._continued(index, call_id, name, arguments)
        if call is None:
            self.calls.append(call := StreamedCall(index, len(self.calls)))
        if index is not None:
            self._by_index[index] = call
        if call_id and not call.id:
            call.id, self._by_id[call_id] = call_id, call
        if name and name != call.name:
            call.name += name
        call.add(arguments)
        return call

    def _continued(
        self, index: int | None, call_id: str | None, name: str | None, arguments: str
    ) -> StreamedCall | None:
        call = self._by_id.get(call_id or "")
        if call is None or (index is not None and index != call.index and (name or index in self._by_index)):
            call = self._by_index.get(index) if index is not None else self.calls[-1] if self.calls else None
        if call is None:  # The index is new. Some servers count fragments with it.
            last = self.calls[-1] if self.calls else None
            return last if last and arguments and not (name or call_id or last.is_whole) else None
        if not (name and call.name):
            return call
        if call_id and call.id and call_id != call.id:
            return None
        if name != call.name:  # It is another call, or the rest of this one's name.
            return call if call.id and not (call_id or call.pieces) and index is not None else None
        if call_id:
            so_far = "".join(call.pieces).strip() if call.starts_again(arguments) else "{}"
            return call if "{}" in (so_far, arguments.strip()) or so_far == arguments.strip() else None
        return None if call.starts_again(arguments) or (index is None and not arguments and not call.pieces) else call
