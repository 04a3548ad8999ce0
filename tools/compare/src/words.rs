//! What the names of columns and metrics usually mean.

/// The lower-case words of a name, split at punctuation and at humps: `p99LatencyMs` has three.
pub fn split(name: &str) -> Vec<String> {
    let mut words = vec![String::new()];
    let mut after_lower = false;
    for letter in name.chars() {
        if !letter.is_alphanumeric() || (after_lower && letter.is_uppercase()) {
            words.push(String::new());
        }
        if let Some(word) = words.last_mut().filter(|_| letter.is_alphanumeric()) {
            word.extend(letter.to_lowercase());
        }
        after_lower = letter.is_lowercase() || letter.is_ascii_digit();
    }
    words.retain(|word| !word.is_empty());
    words
}

/// A name without its case and punctuation.
pub fn fold(name: &str) -> String {
    let letters = name.chars().filter(|it| it.is_alphanumeric());
    letters.flat_map(char::to_lowercase).collect()
}

/// A name without the count of cores that Go appends.
pub fn without_cores(name: &str) -> &str {
    let cores = name
        .rsplit_once('-')
        .filter(|it| it.1.parse::<u16>().is_ok());
    cores.map_or(name, |it| it.0)
}

/// Whether a user's flag names this column.
pub fn same(flag: &str, column: &str) -> bool {
    flag == column || (!fold(flag).is_empty() && fold(flag) == fold(column))
}

/// A list of words, with spaces between them.
pub struct Vocabulary(&'static str);

impl Vocabulary {
    fn holds(&self, word: &str) -> bool {
        self.0.split(' ').any(|it| it == word)
    }

    pub fn is(&self, name: &str) -> bool {
        self.holds(&fold(name))
    }

    pub fn ends(&self, name: &str) -> bool {
        self.is(name) || split(name).last().is_some_and(|word| self.holds(word))
    }

    pub fn within(&self, name: &str) -> bool {
        split(name).iter().any(|word| self.holds(word))
    }
}

pub const TIME: Vocabulary = Vocabulary(
    "time times latency latencies lat duration runtime elapsed delay wall walltime rtt ttfb pause \
     p50 p75 p90 p95 p99 p999",
);
pub const COST: Vocabulary = Vocabulary(
    "error errors err errs fail fails failed failure failures miss misses fault faults drop drops \
     dropped loss lost retry retries timeout timeouts retr retrans retransmit retransmits \
     retransmission retransmissions retransmitted abort aborts aborted rollback rollbacks deadlock \
     deadlocks conflicts collisions rejected stall stalls evictions cpu memory mem rss heap alloc \
     allocs allocated allocation allocations size cycles instructions cost overhead jitter lag \
     switches gc energy joules watts power footprint amplification slowdown wait iowait steal gas \
     mispredicts mispredictions backlog perplexity slow missed leak leaked used usage consumed \
     throttled blocked",
);
pub const GAIN: Vocabulary = Vocabulary(
    "throughput thrpt tput goodput ops qps rps tps eps iops fps pps tpm tpmc nopm qph qphh bandwidth \
     bw bitrate speed speedup hit hits accuracy efficiency availability flops gflops tflops mflops \
     mips ipc",
);
/// What it is good to get through more of in a second.
pub const WORK: Vocabulary = Vocabulary(
    "op ops kops mops operations req reqs kreq request requests query queries txn txns tx trans \
     transactions iter iters it iterations item items elem elems elements row rows records docs \
     documents event events msg msgs messages frames token tokens tok samples images img packets \
     pkts reads writes inserts commits jobs tasks calls lines keys hashes orders steps",
);
/// These turn a name's sense round, or make it say nothing of better and worse.
pub const CONTRARY: Vocabulary = Vocabulary(
    "idle free available avail spare headroom remaining left saved saving savings reduction \
     improvement uptime mtbf between until battery budget limit target swap swapped without",
);
/// These make a figure of merit of a cost, as in `runtime score` and `cpu MHz`.
pub const RATING: Vocabulary = Vocabulary("score rating points mhz ghz");
/// What is spent to get an amount done.
pub const SPENT: Vocabulary = Vocabulary("cycle clock tick watt joule dollar day");
pub const VALUE: Vocabulary =
    Vocabulary("value values val result results measurement reading y wert valeur valor");
pub const METRIC: Vocabulary =
    Vocabulary("metric metrics metricname measure measurement stat statistic counter kpi variable");
pub const NAME: Vocabulary = Vocabulary(
    "name benchmark bench test case query workload scenario suite operation op command endpoint \
     series metric config configuration",
);
pub const QUERY: Vocabulary = Vocabulary("query queries q statement sql test testcase case task");
pub const CONFIGURATION: Vocabulary =
    Vocabulary("config configuration instance cluster platform version host machine");
pub const RUN: Vocabulary = Vocabulary(
    "run runid runno runnumber night nightly day trial rep repeat repetition round replicate \
     session boot build buildid buildno buildnumber job jobid pipeline",
);
pub const COMMIT: Vocabulary = Vocabulary("commit sha sha1 hash revision rev changeset");
pub const SERIAL: Vocabulary = Vocabulary(
    "id uuid index idx i n no nr num seq sequence iteration iterations iter sample row line pid \
     seed attempt try unnamed0 pr port repetitions number step week year month",
);
pub const PARAMETER: Vocabulary = Vocabulary(
    "threads thread clients connections concurrency workers nodes cores cpus procs replicas shards \
     batch batchsize blocksize payload size scale sf depth qd users version kernel release",
);
pub const CONCURRENCY: Vocabulary =
    Vocabulary("concurrency concurrent parallelism parallel vus vusers nthreads nprocs warehouses");
pub const SIZED: Vocabulary =
    Vocabulary("block payload message msg packet input batch record buffer");
pub const OFFERED: Vocabulary = Vocabulary("target offered requested");
/// Of columns that set one measurement against another.
pub const CONTRAST: Vocabulary = Vocabulary("delta diff difference change");
pub const ENVIRONMENT: Vocabulary = Vocabulary(
    "version kernel release tag branch os host hostname machine node runner compiler jdk image \
     mitigations",
);
pub const REMARK: Vocabulary = Vocabulary(
    "note notes comment comments remark remarks description message subject url link author \
     extra range",
);
pub const SPREAD: Vocabulary =
    Vocabulary("stddev stdev std sd stderr sem variance deviation mad ci cv iqr range");
/// Those that no benchmark is called.
pub const DISPERSION: Vocabulary =
    Vocabulary("stddev stdev standarddeviation stderr geomean geometricmean");
pub const CENTRE: Vocabulary = Vocabulary("mean median average avg mittelwert");
pub const NOT_RUN: Vocabulary = Vocabulary("skipped cancelled canceled");
pub const DATE: Vocabulary = Vocabulary(
    "date day night timestamp datetime ts epoch when at started created datum fecha unixtime",
);
pub const STATUS: Vocabulary = Vocabulary("status state outcome result ok success passed valid");
pub const FAULT: Vocabulary = Vocabulary(
    "exit exitcode exitstatus rc returncode error failed aborted timedout crashed killed",
);
pub const FAILURE: Vocabulary = Vocabulary(
    "fail failed failure error err aborted abort timeout timedout crashed crash killed cancelled \
     canceled skipped oom invalid incomplete dnf timed panic",
);
pub const YES: Vocabulary = Vocabulary("true yes y 1 ok pass passed success");
pub const FINISHED: Vocabulary =
    Vocabulary("done complete completed finished succeeded successful valid good warn warning");
pub const NO: Vocabulary = Vocabulary("false no n 0");
pub const SUMMARY: Vocabulary = Vocabulary(
    "total totals grandtotal sum average avg mean median min max stdev stddev geomean count summe \
     gesamt mittelwert",
);
pub const EARLIER: Vocabulary =
    Vocabulary("before old base baseline unpatched un control pre original main master");
pub const LATER: Vocabulary = Vocabulary("after new patched candidate treatment post");

/// Whether a column's values say what was run, and not where.
pub fn names_series(column: &str) -> bool {
    NAME.ends(column) && !ENVIRONMENT.within(column)
}

/// As in "1 run" and "3 runs".
pub fn count(number: usize, noun: &str) -> String {
    match (number, noun) {
        (1, _) | (_, "series") => format!("{number} {noun}"),
        (_, "query") => format!("{number} queries"),
        _ => format!("{number} {noun}s"),
    }
}

/// The first few of a list that may be long.
pub fn list<T: AsRef<str>>(items: impl IntoIterator<Item = T>) -> String {
    const SHOWN: usize = 8;
    let mut items = items.into_iter();
    let first = items.by_ref().take(SHOWN).map(|it| excerpt(it.as_ref()));
    let first = Vec::from_iter(first).join(", ");
    match items.count() {
        0 => first,
        more => format!("{first} and {more} more"),
    }
}

pub fn excerpt(text: &str) -> String {
    match text.char_indices().nth(100) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text.into(),
    }
}
