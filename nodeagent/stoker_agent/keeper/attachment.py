"""One reader's connection to a step: the spool goes out as fast as it is taken, and input comes in."""

from stoker_agent.keeper.loop import Connection
from stoker_agent.keeper.protocol import Attach, Fence, Message, Output, Resize, Signal, Stdin, Stop, Written
from stoker_agent.keeper.step import KeptStep

_BATCH_BYTES = 1 << 20
# A reader is to stay close to `stdin_offset`. One that does not is cut off before it fills the keeper's memory.
_MAX_STDIN_BACKLOG_BYTES = 8 << 20


class Attachment:
    def __init__(self, connection: Connection, step: KeptStep, request: Attach) -> None:
        self._connection = connection
        self._step = step
        self._observing = request.observe
        self._offset = step.spool.end if request.observe else request.offset
        self._last_told: object = None
        connection.on_message = self._hear
        connection.on_idle = self._publish
        connection.on_close = self._detach
        step.readers[connection] = self._publish
        self._publish()

    def _detach(self) -> None:
        del self._step.readers[self._connection]

    def _hear(self, message: Message, payload: bytes) -> None:
        step = self._step
        match message:
            case Written(offset) if not self._observing:
                step.discard_output(offset)
            case Stdin() if step.feed.backlog_bytes > _MAX_STDIN_BACKLOG_BYTES:
                self._connection.close()
            case Stdin() if self._observing:
                step.feed.inject(payload)
            case Stdin(offset, end):
                step.feed.receive(offset, payload, end)
            case Resize():
                for inlet in step.feed.inlets.values():
                    inlet.resize(message)
            case Signal():
                step.signal(message)
            case Stop():
                step.stop(message)
            case Fence() if step.pmi and not self._observing:
                step.pmi.answer(message)
        self._publish()

    def _publish(self) -> None:
        step = self._step
        pmi = None if self._observing else step.pmi
        while not self._connection.busy and not self._connection.closed:
            entries = step.spool.after(self._offset, _BATCH_BYTES)
            self._offset = entries[-1].end if entries else max(self._offset, step.spool.end)
            finished = step.status.outcome is not None and self._offset >= step.spool.end
            fence, answered = (pmi.fence, pmi.answered) if pmi else (None, 0)
            state = step.feed.taken(), finished, fence, answered
            if not entries and state == self._last_told:
                return
            self._last_told = state
            events = [(entry.rank, int(entry.kind), entry.number) for entry in entries]
            self._connection.send(Output(events, self._offset, *state), b"".join(entry.data for entry in entries))
