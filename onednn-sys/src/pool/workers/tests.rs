//! Pools for machines of 64 CPUs, which run on whatever this one has.

use core::ffi::{c_int, c_void};
use std::collections::HashSet;
use std::sync::Barrier;
use std::thread::ThreadId;
use std::vec::Vec;

use super::*;

type Member<'a> = &'a (dyn Fn(usize) + Sync);

fn pool_of_64() -> &'static Pool {
    Box::leak(Box::new(Pool::new(Size { cpus: 64, default_threads: 64 })))
}

fn region(members: usize, member: &Member<'_>) -> Region {
    unsafe extern "C" fn task(state: *mut c_void, member: c_int, _: c_int) {
        // SAFETY: the state is a `Member`, which outlives the region.
        unsafe { (*state.cast::<Member<'_>>())(member as usize) };
    }
    Region { team_size: members as c_int, task, state: ptr::from_ref(member).cast_mut().cast() }
}

fn run(caller: &mut Caller, members: usize, member: Member<'_>) {
    // SAFETY: the size is small, and the member is `Sync`.
    unsafe { caller.run(region(members, &member), members) };
}

/// Runs 64 members on a new team, whose invitations go to `invite`.
fn run_inviting(invite: &(dyn Fn(Invitation) + Sync), member: Member<'_>) {
    let recruiter = Recruiter { threads: 64, fan_out: FAN_OUT, invite };
    // SAFETY: the team is new and has that size, and the member is `Sync`.
    unsafe { Team::new(64).run(region(64, &member), recruiter) };
}

/// The thread of each member. They meet, so no thread is free to take a late one's member.
fn threads_that_meet(caller: &mut Caller, members: usize, meeting: &Barrier) -> Vec<ThreadId> {
    let threads = Vec::from_iter((0..members).map(|_| Mutex::new(None)));
    run(caller, members, &|member| {
        *threads[member].lock().unwrap() = Some(thread::current().id());
        meeting.wait();
    });
    threads.into_iter().map(|thread| thread.into_inner().unwrap().unwrap()).collect()
}

#[test]
fn no_thread_invites_more_than_four_before_it_starts_a_member() {
    let (unanswered, invited_before) = (Mutex::new(Vec::new()), Mutex::new(Vec::new()));
    run_inviting(&|invitation| unanswered.lock().unwrap().push(invitation), &|_| {
        invited_before.lock().unwrap().push(unanswered.lock().unwrap().len());
    });
    let expected = Vec::from_iter((1..=64).map(|members| (4 * members).min(63)));
    assert_eq!(invited_before.into_inner().unwrap(), expected);
}

#[test]
fn helpers_that_never_come_keep_no_other_away() {
    let (pool, late) = (pool_of_64(), Mutex::new(Vec::new()));
    let (_caller, meeting) = (Caller::new(pool), Barrier::new(4));
    pool.grow_by(63);
    let invite = |invitation: Invitation| match invitation.rank {
        ..=FAN_OUT => late.lock().unwrap().push(invitation),
        _ => pool.invite(invitation),
    };
    // These members end only once four threads have them.
    run_inviting(&invite, &|member| _ = (member >= 60).then(|| meeting.wait()));
    assert_eq!(late.lock().unwrap().len(), FAN_OUT);
}

#[test]
fn a_member_runs_on_the_same_worker_in_each_call_whether_that_slept_or_not() {
    let (pool, meeting) = (pool_of_64(), Barrier::new(64));
    let mut caller = Caller::new(pool);
    let first = threads_that_meet(&mut caller, 64, &meeting);
    assert_eq!(HashSet::<_>::from_iter(&first).len(), 64);
    for call in 0..30 {
        while call % 3 == 0 && !pool.workers.iter().all(|worker| worker.is(State::Idle)) {
            thread::sleep(Duration::from_millis(1));
        }
        assert_eq!(threads_that_meet(&mut caller, 64, &meeting), first);
        assert_eq!(threads_that_meet(&mut caller, 8, &Barrier::new(8)), first[..8]);
    }
}

#[test]
fn waking_the_workers_takes_no_lock_of_the_pool() {
    let (pool, meeting) = (pool_of_64(), Barrier::new(64));
    let mut caller = Caller::new(pool);
    threads_that_meet(&mut caller, 64, &meeting);
    let _roster = pool.lock();
    while !pool.workers.iter().all(|worker| worker.is(State::Idle)) {
        thread::sleep(Duration::from_millis(1));
    }
    assert_eq!(HashSet::<_>::from_iter(threads_that_meet(&mut caller, 64, &meeting)).len(), 64);
}

#[test]
fn eight_callers_of_eight_threads_each_get_workers_of_their_own() {
    let (pool, meeting) = (pool_of_64(), &Barrier::new(64));
    let threads = thread::scope(|scope| {
        let call = || threads_that_meet(&mut Caller::new(pool), 8, meeting);
        [(); 8].map(|()| scope.spawn(call)).map(|caller| caller.join().unwrap())
    });
    assert_eq!(HashSet::<_>::from_iter(threads.concat()).len(), 64);
    assert_eq!(pool.lock().workers, 56);
}

#[test]
fn every_member_runs_once_and_may_wait_for_the_one_before() {
    let pool = pool_of_64();
    let call = || {
        let mut caller = Caller::new(pool);
        for members in [2, 64, 7, 200, 33].into_iter().cycle().take(200) {
            let ended = AtomicUsize::new(0);
            run(&mut caller, members, &|member| {
                while ended.load(Acquire) < member {
                    thread::sleep(Duration::from_micros(20));
                }
                assert_eq!(ended.fetch_add(1, AcqRel), member);
            });
            assert_eq!(ended.into_inner(), members);
        }
    };
    call();
    thread::scope(|scope| (0..5).for_each(|_| _ = scope.spawn(call)));
}
