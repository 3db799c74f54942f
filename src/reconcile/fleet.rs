//! The upstreams that exist, and carrying out the plan's steps on them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio_util::sync::CancellationToken;

use super::Mode;
use super::plan::{Duty, Handover, Seen, Step, Wanted, plan};
use crate::config::{Desired, Runtime};
use crate::launch::Job;
use crate::table::{Id, Source};
use crate::upstream::{Context, State, Upstream};

pub struct Fleet {
    context: Arc<Context>,
    mode: Mode,
    jobs: BTreeMap<Id, Job>,
    /// Each server's upstreams, oldest first.
    members: BTreeMap<Id, Vec<Member>>,
}

struct Member {
    upstream: Arc<Upstream>,
    made_for: Wanted,
    duty: Duty,
    gone: CancellationToken,
}

/// The servers that a new configuration touches.
#[derive(Default)]
pub struct Changes {
    pub started: Vec<Arc<str>>,
    pub restarted: Vec<Arc<str>>,
    pub stopped: Vec<Arc<str>>,
}

/// What the files want running.
pub fn jobs(desired: &Desired) -> BTreeMap<Id, Job> {
    let mut jobs = BTreeMap::new();
    for server in desired.servers.iter().filter(|server| !desired.stopped.contains(&server.name)) {
        let name: Arc<str> = server.name.as_str().into();
        let Some(launches) = server.launch() else { continue };
        for (owner, launch) in launches.each() {
            jobs.insert(
                (name.clone(), owner.map(Arc::from)),
                Job::new(&name, launch, &desired.settings.docker),
            );
        }
    }
    jobs
}

impl Fleet {
    pub fn new(context: Arc<Context>, mode: Mode) -> Self {
        Self { context, mode, jobs: BTreeMap::new(), members: BTreeMap::new() }
    }

    pub fn want(&mut self, desired: &Desired) -> Changes {
        let (before, mut changes) =
            (std::mem::replace(&mut self.jobs, jobs(desired)), Changes::default());
        for (id, job) in &self.jobs {
            match before.get(id) {
                None => changes.started.push(id.0.clone()),
                Some(old) if old.fingerprint != job.fingerprint => {
                    changes.restarted.push(id.0.clone())
                }
                Some(_) => {}
            }
        }
        changes
            .stopped
            .extend(before.into_keys().filter(|id| !self.jobs.contains_key(id)).map(|id| id.0));
        [&mut changes.started, &mut changes.restarted, &mut changes.stopped]
            .into_iter()
            .for_each(Vec::dedup);
        self.context.launcher.expect(self.jobs.values());
        changes
    }

    /// With a thousand users, a server that runs once for each starts when that user needs it.
    fn is_lazy(&self, id: &Id) -> bool {
        id.1.is_some() || self.mode == Mode::Command
    }

    fn wanted(&self, id: &Id, job: &Job) -> Wanted {
        let is_exclusive = job.writes_shared_data();
        let handover = match job.launch.runtime {
            Runtime::Container(_) if self.is_lazy(id) => Handover::AtOnce,
            Runtime::Container(_) if is_exclusive => Handover::WhenPrepared,
            Runtime::Container(_) => Handover::WhenReady,
            _ => Handover::AtOnce,
        };
        Wanted { fingerprint: job.fingerprint, handover, is_exclusive }
    }

    /// Takes every step that can be taken now. None of them waits.
    pub fn converge(&mut self) {
        self.members.retain(|_, members| {
            members.retain(|member| !member.gone.is_cancelled());
            !members.is_empty()
        });
        let desired =
            self.jobs.iter().map(|(id, job)| (id.clone(), self.wanted(id, job))).collect();
        loop {
            let observed = self
                .members
                .iter()
                .map(|(id, all)| (id.clone(), all.iter().map(Member::seen).collect()));
            let steps = plan(&desired, &observed.collect());
            if steps.is_empty() {
                return;
            }
            steps.into_iter().for_each(|(id, step)| self.take(id, step));
        }
    }

    fn take(&mut self, id: Id, step: Step) {
        let (is_lazy, context) = (self.is_lazy(&id), &self.context);
        let members = self.members.entry(id.clone()).or_default();
        match step {
            Step::Start(made_for) | Step::Replace(made_for) => {
                let Some(job) = self.jobs.get(&id) else { return };
                let serving = members.iter().find(|member| member.duty == Duty::Serving);
                let duty = if serving.is_some() { Duty::Successor } else { Duty::Serving };
                let inherited = serving.and_then(|member| member.upstream.catalogs().shared);
                let upstream = Upstream::new(job.clone(), id.1, inherited, context);
                if !is_lazy {
                    upstream.wake();
                }
                members.push(Member { upstream, made_for, duty, gone: CancellationToken::new() });
            }
            Step::Promote(at) => members[at].duty = Duty::Serving,
            Step::Drain(at) => members[at].duty = Duty::Draining,
            Step::Release(at) => members[at].upstream.release(),
        }
    }

    /// Call once no table routes to the draining any more, so that a refused call finds another.
    pub fn drain(&self) {
        let draining =
            self.members.values().flatten().filter(|member| member.duty == Duty::Draining);
        for Member { upstream, gone, .. } in draining.filter(|member| member.upstream.close()) {
            let (upstream, gone, context) = (upstream.clone(), gone.clone(), self.context.clone());
            let patience = context.limits.load().drain_timeout;
            tokio::spawn(async move {
                upstream.drain(patience).await;
                gone.cancel();
                context.wake.notify_one();
            });
        }
    }

    fn on_duty(&self, duty: Duty) -> impl Iterator<Item = (&Id, &Arc<Upstream>)> {
        self.members.iter().filter_map(move |(id, all)| {
            Some((id, &all.iter().find(|it| it.duty == duty)?.upstream))
        })
    }

    pub fn sources(&self) -> BTreeMap<Id, Source> {
        let source = |upstream: &Arc<Upstream>| Source {
            catalogs: upstream.catalogs(),
            upstream: Some(upstream.clone()),
            is_from_lock: false,
        };
        self.on_duty(Duty::Serving).map(|(id, upstream)| (id.clone(), source(upstream))).collect()
    }

    pub fn successors(&self) -> BTreeMap<Arc<str>, Arc<Upstream>> {
        self.on_duty(Duty::Successor)
            .map(|(id, upstream)| (id.0.clone(), upstream.clone()))
            .collect()
    }

    /// Calls have had their time to finish by now.
    pub async fn stop(self) {
        join_all(
            self.members.values().flatten().map(|member| member.upstream.drain(Duration::ZERO)),
        )
        .await;
        self.context.launcher.finish().await;
    }
}

impl Member {
    fn seen(&self) -> Seen {
        let health = self.upstream.health();
        Seen {
            made_for: self.made_for,
            duty: self.duty,
            is_released: self.upstream.is_released(),
            is_prepared: health.is_prepared,
            is_ready: matches!(health.state, State::Ready | State::Idle)
                && health.revision.is_some(),
            is_sound: health.revision.is_some() && health.state != State::Failed,
        }
    }
}
