//! Budgets that are never exceeded. A request reserves the most that it can cost before it runs.

use std::ops::{Add, Sub};
use std::pin::pin;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::{BoxFuture, MaybeDone, maybe_done};
use parking_lot::Mutex;
use tokio::sync::{Notify, OwnedMutexGuard};
use tokio::task::coop::unconstrained;

use crate::{Error, Result};

/// What requests cost, in the three measures that can be limited.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Cost {
    /// See [`Usage::tokens_distinct`](crate::Usage::tokens_distinct).
    pub tokens: u64,
    /// See [`Usage::tokens_generated`](crate::Usage::tokens_generated).
    pub generated_tokens: u64,
    /// See [`ModelUsage::flops`](crate::ModelUsage::flops).
    pub flops: f64,
}

/// A field of [`Cost`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs, reason = "each is the field with that name")]
pub enum Measure {
    Tokens,
    GeneratedTokens,
    Flops,
}

impl Cost {
    /// As a limit, none.
    pub const ENDLESS: Self = Self { tokens: u64::MAX, generated_tokens: u64::MAX, flops: f64::INFINITY };

    fn exceeds(self, limit: Self) -> Option<Measure> {
        if self.tokens > limit.tokens {
            Some(Measure::Tokens)
        } else if self.generated_tokens > limit.generated_tokens {
            Some(Measure::GeneratedTokens)
        } else if self.flops > limit.flops {
            Some(Measure::Flops)
        } else {
            None
        }
    }
}

impl Add for Cost {
    type Output = Self;

    fn add(self, more: Self) -> Self {
        Self {
            tokens: self.tokens.saturating_add(more.tokens),
            generated_tokens: self.generated_tokens.saturating_add(more.generated_tokens),
            flops: self.flops + more.flops,
        }
    }
}

impl Sub for Cost {
    type Output = Self;

    fn sub(self, less: Self) -> Self {
        Self {
            tokens: self.tokens.saturating_sub(less.tokens),
            generated_tokens: self.generated_tokens.saturating_sub(less.generated_tokens),
            flops: self.flops - less.flops,
        }
    }
}

/// The most that some requests may cost together, to any models. Clones are the same allowance.
#[derive(Debug, Clone)]
pub struct Allowance {
    /// Its own balance, and those of the allowances that it is a part of.
    balances: Vec<Arc<Mutex<Balance>>>,
    line: Arc<Line>,
}

#[derive(Debug)]
struct Balance {
    limit: Cost,
    spent: Cost,
    /// What the requests in flight may yet cost.
    reserved: Cost,
    in_flight: usize,
    ran_out_of: Option<Measure>,
}

/// Requests reserve in the order of their arrival, so each gets what it would get if they ran one by one. They
/// end in that order too, so the requests that follow from them arrive in one order, whichever reply came first.
#[derive(Debug, Default)]
struct Line {
    head: tokio::sync::Mutex<()>,
    released: Notify,
    exit: Arc<tokio::sync::Mutex<()>>,
}

/// A place in the queue at a line's exit.
type Turn = MaybeDone<BoxFuture<'static, OwnedMutexGuard<()>>>;

impl Line {
    fn next_turn(&self) -> Turn {
        let mut turn = maybe_done(unconstrained(self.exit.clone().lock_owned()).boxed());
        // A lock's queue is joined at the first poll.
        (&mut turn).now_or_never();
        turn
    }
}

impl Allowance {
    /// One of which nothing is spent.
    pub fn new(limit: Cost) -> Self {
        Self { balances: Vec::new(), line: Arc::default() }.part(limit)
    }

    /// One with a limit of its own, whose requests also spend this one.
    pub fn part(&self, limit: Cost) -> Self {
        let nothing = Cost::default();
        let own = Balance { limit, spent: nothing, reserved: nothing, in_flight: 0, ran_out_of: None };
        Self { balances: [&[Arc::new(Mutex::new(own))], &self.balances[..]].concat(), line: self.line.clone() }
    }

    /// What has been spent of it.
    pub fn spent(&self) -> Cost {
        self.balances[0].lock().spent
    }

    /// What is left of its own limit.
    pub fn left(&self) -> Cost {
        let balance = self.balances[0].lock();
        balance.limit - balance.spent
    }

    /// The limit that has refused a request or cut a reply short, if one has.
    pub fn ran_out_of(&self) -> Option<Measure> {
        self.balances.iter().find_map(|balance| balance.lock().ran_out_of)
    }

    /// Counts a cost as spent.
    pub fn charge(&self, cost: Cost) {
        for balance in &self.balances {
            let mut balance = balance.lock();
            balance.spent = balance.spent + cost;
        }
    }

    /// Takes its own limit away.
    pub fn lift(&self) {
        self.balances[0].lock().limit = Cost::ENDLESS;
    }

    pub(crate) fn is_limited_in(&self, is_limit: impl Fn(Cost) -> bool) -> bool {
        self.balances.iter().any(|balance| is_limit(balance.lock().limit))
    }

    /// Reserves room for replies of `max_tokens`, or of as many as still fit once all earlier requests have ended.
    /// `cost` tells the most that the request costs with replies of some length.
    pub(crate) async fn reserve(&self, max_tokens: usize, cost: impl Fn(usize) -> Cost) -> Result<Reservation> {
        let _head = unconstrained(self.line.head.lock()).await;
        let shortage = loop {
            let mut released = pin!(self.line.released.notified());
            released.as_mut().enable();
            match self.shortage(cost(max_tokens)) {
                None => return Ok(self.hold(max_tokens, cost(max_tokens), None)),
                Some(shortage) if shortage.may_pass => released.await,
                Some(shortage) => break shortage,
            }
        };
        let (mut fitting, mut too_many) = (0, max_tokens);
        while too_many - fitting > 1 {
            let middle = fitting + (too_many - fitting) / 2;
            match self.shortage(cost(middle)) {
                None => fitting = middle,
                Some(_) => too_many = middle,
            }
        }
        let shortage = self.shortage(cost(too_many)).unwrap_or(shortage);
        if fitting == 0 {
            shortage.note();
            return Err(Error::Request("the search's budget has no room for this request".into()));
        }
        Ok(self.hold(fitting, cost(fitting), Some(shortage)))
    }

    fn shortage(&self, cost: Cost) -> Option<Shortage> {
        self.balances.iter().find_map(|shared| {
            let balance = shared.lock();
            let measure = (balance.spent + balance.reserved + cost).exceeds(balance.limit)?;
            Some(Shortage { balance: shared.clone(), measure, may_pass: balance.in_flight > 0 })
        })
    }

    fn hold(&self, max_tokens: usize, cost: Cost, shortage: Option<Shortage>) -> Reservation {
        for balance in &self.balances {
            let mut balance = balance.lock();
            balance.reserved = balance.reserved + cost;
            balance.in_flight += 1;
        }
        Reservation { max_tokens, held: Some((self.clone(), cost)), shortage, turn: Some(self.line.next_turn()) }
    }
}

struct Shortage {
    balance: Arc<Mutex<Balance>>,
    measure: Measure,
    /// Requests in flight may cost less than they have reserved.
    may_pass: bool,
}

impl Shortage {
    fn note(&self) {
        self.balance.lock().ran_out_of.get_or_insert(self.measure);
    }
}

/// Room for one request. It is [closed](Self::close) once that is [recorded](crate::Tally::record).
pub struct Reservation {
    /// The most tokens that each of its replies may have.
    pub max_tokens: usize,
    held: Option<(Allowance, Cost)>,
    /// Why that is less than was asked for.
    shortage: Option<Shortage>,
    turn: Option<Turn>,
}

impl Reservation {
    pub(crate) fn unlimited(max_tokens: usize) -> Self {
        Self { max_tokens, held: None, shortage: None, turn: None }
    }

    /// Ends it after all earlier ones, and notes whether the budget has cut one of the replies short.
    pub async fn close(mut self, replies: &[crate::Completion]) {
        if let Some(turn) = &mut self.turn {
            // Requests that were started beside this one join the line first, even if it was answered at once.
            tokio::task::yield_now().await;
            turn.await;
        }
        if let Some(shortage) = &self.shortage
            && replies.iter().any(|reply| reply.finish_reason == crate::FinishReason::Length)
        {
            shortage.note();
        }
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        let Some((allowance, cost)) = &self.held else { return };
        for balance in &allowance.balances {
            let mut balance = balance.lock();
            balance.in_flight -= 1;
            // Rounding must leave nothing behind.
            balance.reserved = if balance.in_flight == 0 { Cost::default() } else { balance.reserved - *cost };
        }
        allowance.line.released.notify_waiters();
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    fn tokens(count: usize) -> Cost {
        Cost { tokens: count as u64, ..Cost::default() }
    }

    fn of_tokens(limit: u64) -> Cost {
        Cost { tokens: limit, ..Cost::ENDLESS }
    }

    #[test]
    fn a_request_waits_for_those_in_flight_and_gets_what_they_leave() {
        let allowance = Allowance::new(of_tokens(100));
        let first = allowance.reserve(80, tokens).now_or_never().unwrap().unwrap();
        let mut second = Box::pin(allowance.reserve(80, |length| tokens(10 + 2 * length)));
        assert!(second.as_mut().now_or_never().is_none());
        allowance.charge(tokens(25));
        drop(first);
        assert_eq!(second.now_or_never().unwrap().unwrap().max_tokens, 32);
        assert_eq!(allowance.ran_out_of(), None);
    }

    #[tokio::test]
    async fn requests_end_in_the_order_of_their_arrival() {
        let allowance = Allowance::new(of_tokens(100));
        let ended = Mutex::new(Vec::new());
        let request = async |number: usize, delay: usize| {
            let reserved = allowance.reserve(10, tokens).await.unwrap();
            for _ in 0..delay {
                tokio::task::yield_now().await;
            }
            reserved.close(&[]).await;
            ended.lock().push(number);
        };
        futures::join!(request(0, 9), request(1, 0), request(2, 4));
        assert_eq!(*ended.lock(), [0, 1, 2]);
    }

    #[test]
    fn a_part_that_runs_out_leaves_the_whole_open() {
        let whole = Allowance::new(of_tokens(100));
        let part = whole.part(of_tokens(10));
        part.charge(tokens(8));
        assert!(part.reserve(0, |_| tokens(3)).now_or_never().unwrap().is_err());
        assert_eq!((part.ran_out_of(), whole.ran_out_of(), whole.left().tokens), (Some(Measure::Tokens), None, 92));
    }
}
