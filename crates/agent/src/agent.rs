//! Makes an agent's parts, and gives each thread the handles that it needs. Only the main thread
//! has them all.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use safetimer_kernel::cgroup::Hierarchy;
use safetimer_kernel::changes::Changes;
use safetimer_kernel::fence::late;
use safetimer_kernel::hooks::{Hooks, Settings};
use safetimer_kernel::lineage::Lineage;
use safetimer_kernel::port::Port;
use safetimer_kernel::{clock, realtime, tc};
use safetimer_member::{GateRecord, GateRecords, Seized};
use safetimer_protocol::Death;
use safetimer_protocol::{Instant, Member, Millis, Node};

use crate::cgroups::Cgroups;
use crate::control::Handles;
use crate::engine::{Engine, Outlets, ServiceThreads};
use crate::fence::Fences;
use crate::heartbeat::{self, Parking};
use crate::inbox::Inbox;
use crate::mailbox::{Latest, Mailbox, Waker};
use crate::names::Names;
use crate::network::{Network, Programs};
use crate::nic::{self, Nic};
use crate::quiesce::Activity;
use crate::run_dir::RunDir;
use crate::setup::Setup;
use crate::store::Store;
use crate::threads::{priority, spawn};
use crate::{board, fence, late_packets, own_gates, quorum, reach, resets};

/// Past this many waiting requests for a reload, more are refused.
const MAX_RELOADS: usize = 64;

pub struct Agent {
    pub network: Arc<Network>,
    pub parking: Arc<Parking>,
    pub control: Arc<Handles>,
    outlets: Outlets,
}

/// An agent that keeps leases, and has yet to accept clients.
pub struct Started {
    pub agent: Agent,
    pub engine: Engine,
    pub run_dir: RunDir,
    /// From when it serves clients.
    pub settled: Instant,
}

impl Agent {
    /// Starts no thread. While `parked`, the agent sends no heartbeat and touches no gate.
    pub fn new(
        setup: Setup,
        sockets: Vec<Port>,
        parked: bool,
        load: impl FnOnce(&Settings<'_>) -> Result<Programs>,
    ) -> Result<Self> {
        let (setup, inbox) = (Arc::new(setup), Inbox::new()?);
        let cluster = &setup.cluster;
        log::info!(
            "starting as {}, with the `{}` rule and a timeout of {}",
            cluster.name(cluster.me),
            cluster.timing.rule,
            Millis(cluster.timing.timeout)
        );
        let programs = load(&setup.for_kernel())?;
        let services = ServiceThreads::new(&setup.state_dir)?;
        let outlets = Outlets {
            fences: Arc::new(Fences::new(
                &setup.run_dir,
                (setup.own_socket(), setup.own_addresses()),
                &services.resets,
            )?),
            services,
            nic: Arc::new(nic::Requests::new()?),
            ledger: Arc::new(Latest::new()?),
            members: Arc::new(Latest::new()?),
            leases: Arc::new(Latest::new()?),
            gates_shut: Arc::new(Waker::new()?),
        };
        let records = Arc::new(GateRecords::of_agent(&setup.run_dir));
        records.restore()?;
        let control = Handles {
            setup: Arc::clone(&setup),
            cgroups: Arc::new(Cgroups {
                hierarchy: Hierarchy::find()?,
                lineage: Lineage::attach().map(Arc::new),
                records,
                gates_shut: Arc::clone(&outlets.gates_shut),
                engine: inbox.clone(),
            }),
            engine: inbox,
            fences: Arc::clone(&outlets.fences),
            names: Arc::new(Names::load(&setup.state_dir, cluster)),
            board: Arc::clone(&outlets.services.board),
            naming: Default::default(),
            roster: Arc::default(),
            connections: Default::default(),
            activity: Arc::default(),
            reloads: Arc::new(Mailbox::new(MAX_RELOADS)?),
        };
        Ok(Self {
            network: Arc::new(Network::new(setup, sockets, programs)),
            parking: Arc::new(Parking::new(parked)),
            control: Arc::new(control),
            outlets,
        })
    }

    pub fn inbox(&self) -> Inbox {
        self.control.engine.clone()
    }

    pub fn activity(&self) -> Arc<Activity> {
        Arc::clone(&self.control.activity)
    }

    pub fn new_node(&self) -> Node {
        let setup = &self.network.setup;
        Node::new(setup.cluster.clone(), clock::now(), setup.session)
    }

    /// Shuts these gates of an earlier agent, and has their cgroups destroyed.
    pub fn shut_gates(&self, node: &mut Node, records: Vec<GateRecord>) -> Result<()> {
        for record in records {
            let seized = Seized::shut(record)?;
            let ended = seized.gate.as_ref().and_then(Death::by_shutting);
            if let (Some(death), Ok(name)) = (ended, seized.record.member.parse()) {
                node.disown(clock::now(), death, name);
            }
            self.control.cgroups.destroy_seized(seized)?;
        }
        Ok(())
    }

    pub fn start_nic(&self, hooks: &Arc<Hooks>) -> Result<()> {
        let nic = Nic::new(Arc::clone(&self.network), Arc::clone(hooks), self.inbox())?;
        let requests = Arc::clone(&self.outlets.nic);
        Ok(spawn("nic", move || nic.run(&requests))?)
    }

    pub fn quorum(&self) -> quorum::Threads {
        quorum::Threads {
            network: Arc::clone(&self.network),
            engine: self.inbox(),
            activity: self.activity(),
            parking: Arc::clone(&self.parking),
            ledgers: Arc::clone(&self.outlets.ledger),
        }
    }

    pub fn start_fence(&self) -> Result<()> {
        let (
            setup,
            Outlets {
                fences, services, ..
            },
        ) = (&self.network.setup, &self.outlets);
        fence::start(fences, self.inbox(), self.activity())?;
        resets::start(&services.resets, setup, self.inbox(), self.activity())?;
        reach::start(&services.reach, setup, fences, self.inbox())
    }

    /// Notes an earlier agent's connections, before their sockets are destroyed.
    pub fn find_leftovers(&self) {
        let found = resets::leftovers::find(&self.network.setup.run_dir);
        (self.outlets.services.resets).order(resets::Order::Leftovers(found));
    }

    /// Starts the heartbeat thread, and makes the calling one real-time.
    pub fn start_engine(&self, node: Node) -> Result<Engine> {
        let locked = realtime::lock_memory();
        let (heartbeat, raised) = heartbeat::start(&self.network, &self.parking, self.inbox())?;
        let (network, leases) = (Arc::clone(&self.network), Arc::clone(&self.outlets.leases));
        spawn("own-gates", move || {
            own_gates::keep(&network.programs, &leases)
        })?;
        let mut engine = Engine::new(
            Arc::clone(&self.network),
            self.control.cgroups.lineage.as_deref().ok(),
            node,
            heartbeat,
            self.inbox(),
            self.outlets.clone(),
        )?;
        for error in [locked, raised].into_iter().filter_map(Result::err) {
            engine.lacks_realtime(format!(
                "{error:#}; a busy host may fence its members needlessly"
            ));
        }
        let _warned_above = realtime::raise_thread(priority::ENGINE);
        Ok(engine)
    }

    /// Starts the threads that no lease or verdict waits for.
    pub fn start_upkeep(&self, settled: Instant) -> Result<()> {
        let handles = (self.inbox(), self.activity());
        board::start(&self.control.board, &self.network, handles, settled)?;
        let (setup, activity) = (Arc::clone(&self.network.setup), self.activity());
        let (names, store) = (Arc::clone(&self.control.names), Store::new(&setup.run_dir));
        let members = Arc::clone(&self.outlets.members);
        spawn("store", move || {
            store_members(&members, &setup, &names, &store, &activity)
        })?;
        let (gates_shut, engine) = (Arc::clone(&self.outlets.gates_shut), self.inbox());
        let changes = Changes::subscribe()?;
        Ok(spawn("late-packets", move || {
            late_packets::keep(&changes, &gates_shut, &engine)
        })?)
    }

    /// Clears away, once the engine has ended every member.
    pub fn stop(&self, known: Vec<Member>) -> Result<()> {
        self.outlets.members.set(known);
        // Nobody may wait for the engine now, least of all an upgrade that holds other threads back.
        self.control.engine.mailbox().close();
        self.control.roster.wait_until_empty(Duration::from_secs(2));
        self.outlets.fences.stop();
        let connections = self.outlets.services.resets.collect();
        if let Err(error) = resets::leftovers::save(&self.network.setup.run_dir, &connections) {
            log::warn!("{error:#}; only another host can reset the clients");
        }
        late::sweep()?;
        let cluster = &self.network.setup.cluster;
        tc::remove_agents_filters(cluster.name(cluster.me))?;
        self.control.board.flush();
        Ok(())
    }
}

fn store_members(
    lists: &Latest<Vec<Member>>,
    setup: &Setup,
    names: &Names,
    store: &Store,
    activity: &Arc<Activity>,
) {
    let mut warned = false;
    loop {
        let members = lists.wait();
        let _busy = activity.begin();
        let noted = names.note(&setup.cluster, &members);
        let saved = store.save_members(&setup.cluster, &setup.addresses, &members);
        if let Err(error) = noted.and(saved)
            && !std::mem::replace(&mut warned, true)
        {
            log::warn!("{error:#}; after a restart, this agent will know fewer names");
        }
    }
}
