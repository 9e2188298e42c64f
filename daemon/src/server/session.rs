//! One client's conversation: bytes in, bytes out, and no I/O.

use std::time::Duration;

use ratezone_core::algorithm::Now;
use ratezone_core::config::MAX_NAME_BYTES;
use ratezone_core::wire::{self, Frame, FrameType, Reply};
use ratezone_core::{ErrorKind, Key, Op, Result};
use ratezone_zone::{Patience, Progress};

use super::engine::{Caller, Engine, LOOKAHEAD};
use super::tasks::Task;

/// A session stops taking input while this many bytes of replies wait to be sent.
pub(super) const MAX_PENDING_BYTES: usize = 256 << 10;

/// Why a session stopped taking input.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Stop {
    /// The next frame is not all there.
    NeedsInput,
    /// Replies must be sent first.
    OutputFull,
    /// Another process holds the next key. Feed the rest again after this pause.
    Paused(Duration),
    /// The next reply is to this request, which takes too long to carry out here.
    Defers(Task),
    /// The next call must wait for the store. Feed the rest again at a desk.
    Referred,
    /// The client broke the protocol. Send the replies and close.
    Ended,
}

/// A place in a client's input, between two calls.
#[derive(Clone, Copy)]
pub(super) struct Cursor<'a> {
    /// The input from the start of a frame.
    frames: &'a [u8],
    /// The bytes of that frame's body that are behind.
    answered: usize,
}

impl<'a> Cursor<'a> {
    /// Moves on to `body`, which is what is left of that of the first `frame`.
    #[inline(always)]
    fn move_to(&mut self, frame: &Frame<'_>, body: &[u8]) {
        *self = match body {
            [] => Self { frames: &self.frames[frame.length()..], answered: 0 },
            _ => Self { answered: frame.body.len() - body.len(), ..*self },
        };
    }

    /// Takes the next call if it is a check with no arguments, and gives its zone and its key.
    #[inline(always)]
    pub(super) fn take_plain_check(&mut self) -> Option<(u16, Key<'a>)> {
        let frame = wire::decode_frame(self.frames).ok()??;
        let FrameType::Each(Op::Check) = frame.kind else { return None };
        let mut body = frame.body.get(self.answered..)?;
        let check = wire::decode_plain_item(&mut body)?;
        self.move_to(&frame, body);
        Some(check)
    }
}

#[derive(Default)]
pub(super) struct Session {
    is_greeted: bool,
    /// The bytes of the first frame's body that are answered already.
    answered: usize,
    pub caller: Caller,
}

impl Session {
    /// Answers frames from the front of `input`, and leaves in it what must be fed again.
    pub(super) fn feed(
        &mut self,
        engine: &mut Engine,
        input: &mut &[u8],
        output: &mut Vec<u8>,
    ) -> Stop {
        let mut cursor = Cursor { frames: input, answered: self.answered };
        let stop = self.answer(engine, &mut cursor, output).unwrap_or_else(|error| {
            Reply::Error(error).encode(output);
            Stop::Ended
        });
        (*input, self.answered) = (cursor.frames, cursor.answered);
        stop
    }

    #[inline]
    fn answer(
        &mut self,
        engine: &mut Engine,
        cursor: &mut Cursor<'_>,
        output: &mut Vec<u8>,
    ) -> Result<Stop> {
        if !self.is_greeted {
            let Some((&hello, rest)) = cursor.frames.split_first_chunk() else {
                return Ok(Stop::NeedsInput);
            };
            output.extend_from_slice(&wire::HELLO);
            wire::check_hello(hello)?;
            (cursor.frames, self.is_greeted) = (rest, true);
        }
        engine.catch_up();
        // Every call in the input has arrived and none is answered, so this instant is within each.
        let mut now = engine.worker.now();
        let mut calls = 0;
        while let Some(frame) = wire::decode_frame(cursor.frames)? {
            if output.len() >= MAX_PENDING_BYTES {
                return Ok(Stop::OutputFull);
            }
            if !engine.check_plain(cursor, now, output) {
                let mut body = &frame.body[cursor.answered..];
                if let FrameType::Each(_) = frame.kind {
                    if calls % LOOKAHEAD == 1 {
                        engine.prefetch(body, &cursor.frames[frame.length()..]);
                    }
                    calls += 1;
                }
                let stop = self.answer_one(engine, frame.kind, &mut body, now, output)?;
                if matches!(stop, None | Some(Stop::Defers(_))) {
                    cursor.move_to(&frame, body);
                }
                if let Some(stop) = stop {
                    return Ok(stop);
                }
            }
            if self.caller.patience.is_cut_off {
                // The call has waited for the store.
                now = engine.worker.now();
            }
            self.caller.patience = Patience::default();
        }
        Ok(Stop::NeedsInput)
    }

    /// Takes one request from `body`: an item if each has a reply, and else all of it.
    #[inline(never)]
    fn answer_one(
        &mut self,
        engine: &mut Engine,
        kind: FrameType,
        body: &mut &[u8],
        now: Now,
        output: &mut Vec<u8>,
    ) -> Result<Option<Stop>> {
        let whole = if let FrameType::Each(_) = kind { &[] } else { std::mem::take(body) };
        let name = || name_in(whole);
        let name_if_any = || (!whole.is_empty()).then(name);
        let defer = |task| Ok(Some(Stop::Defers(task)));
        let mut reply = |reply| encode(reply, output).map(|()| None);
        let progress = match kind {
            FrameType::Each(op) => engine.decide_one(op, body, now, &mut self.caller),
            FrameType::All(op) => engine.decide_all(op, whole, &mut self.caller),
            FrameType::Open => return reply(engine.open(whole)),
            FrameType::Degraded => return reply(engine.count_degraded(whole)),
            FrameType::Rules => return reply(Ok(engine.rules())),
            FrameType::Identify => return reply(engine.identify(whole)),
            FrameType::Stats => return defer(Task::Stats(name_if_any())),
            FrameType::Orders => {
                return defer(match wire::decode_subject(whole) {
                    Some((zone, key)) => Task::Orders(Some(name_in(zone)), Some(key)),
                    None => Task::Orders(name_if_any(), None),
                });
            }
            FrameType::Observe => return defer(Task::Observe(name())),
            FrameType::Clear => return defer(Task::Clear(name())),
            FrameType::Reload => return defer(Task::Reload),
            FrameType::Health => return defer(Task::Health),
        };
        match progress {
            Ok(Progress::Done(verdict, index)) => {
                wire::encode_decision(output, &verdict, index as u8);
                Ok(None)
            }
            Ok(Progress::Wait(pause)) => Ok(Some(Stop::Paused(pause))),
            Ok(Progress::Referred) => Ok(Some(Stop::Referred)),
            Ok(Progress::Outdated) => {
                engine.follow_catalog();
                Ok(Some(Stop::Paused(Duration::ZERO)))
            }
            Err(error) => reply(Err(error)),
        }
    }
}

/// One that is too long stays so, and is cut short.
fn name_in(bytes: &[u8]) -> String {
    String::from_utf8_lossy(&bytes[..bytes.len().min(MAX_NAME_BYTES + 1)]).into_owned()
}

/// Writes a reply, or an error that the connection survives. Any other is passed on.
pub(super) fn encode(reply: Result<Reply>, output: &mut Vec<u8>) -> Result<()> {
    match reply {
        Err(error) if error.kind() == ErrorKind::Protocol => return Err(error),
        reply => reply.unwrap_or_else(Reply::Error).encode(output),
    }
    Ok(())
}
