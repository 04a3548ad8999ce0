//! The demo's timelines and summary, as text.

use safetimer_client::Verdict;

use crate::report::{Detector, Fault, Report, Run, Scene};
use crate::{PRIMARY, STANDBY};

const WIDTH: usize = 100;
/// The columns to the left of a timeline, and the columns in it.
const MARGIN: usize = 15;
const CELLS: usize = 84;
const CELLS_PER_TICK: f64 = 14.0;

/// ANSI codes.
const PLAIN: &str = "";
const BOLD: &str = "1";
const DIM: &str = "2";
const RED: &str = "1;31";
const GREEN: &str = "32";
const YELLOW: &str = "33";

/// A character of a timeline, and its colour.
type Cell = (char, &'static str);
const BLANK: Cell = (' ', PLAIN);
const SPLIT_BRAIN: Cell = ('X', RED);

#[derive(Clone, Copy)]
pub struct Style {
    pub colour: bool,
    pub unicode: bool,
}

/// Maps milliseconds since the fault to cells.
struct Axis {
    start: f64,
    end: f64,
}

impl Axis {
    fn cell(&self, ms: f64) -> usize {
        let share = (ms - self.start) / (self.end - self.start);
        ((share * CELLS as f64) as usize).min(CELLS - 1)
    }

    fn ticks(&self) -> String {
        let rough = (self.end - self.start) * CELLS_PER_TICK / CELLS as f64;
        let step = (rough / 100.0).round().max(1.0) * 100.0;
        let mut text = String::new();
        for tick in (self.start / step).ceil() as i32..=(self.end / step) as i32 {
            let ms = f64::from(tick) * step;
            let (cell, label) = (self.cell(ms), format!("{ms} ms"));
            if cell + label.len() <= CELLS {
                text = format!("{text:cell$}{label}");
            }
        }
        text
    }
}

impl Style {
    pub fn introduction(self, report: &Report) -> String {
        let service = match report.service {
            "redis" => "Redis",
            _ => "a small built-in service (in place of Redis)",
        };
        let text = format!(
            "Two private hosts, a primary and a standby, run {service}, and clients write to \
             whichever answers. Each fault is played under a plain heartbeat daemon and under \
             SafeTimer, both with a timeout of {} ms and a heartbeat every {} ms. SafeTimer uses \
             its default rule, `{}`, with a third host as a witness that runs only the agent. \
             Writes are counted from packets on the wire.",
            report.timeout_ms, report.heartbeat_ms, report.rule
        );
        format!(
            "{}\n\n{}\n  {} acknowledged writes\n  {} split-brain writes: acknowledged by the old \
             primary after the new one had begun\n",
            self.paint(BOLD, "SafeTimer demo"),
            wrap("", &text),
            self.cells(&[self.writing(); 3]),
            self.cells(&[SPLIT_BRAIN; 3]),
        )
    }

    pub fn scene(self, number: usize, scene: &Scene) -> String {
        let axis = Axis {
            start: scene.plain.start_ms,
            end: scene.plain.end_ms.max(scene.safetimer.end_ms),
        };
        let title = format!("{number}/{} {}", Fault::ALL.len(), name(scene.fault));
        let rule = self.glyph('─', '-').to_string();
        format!(
            "\n{} {}\n{}\n{:MARGIN$}{}\n{}\n{}",
            self.paint(BOLD, &title),
            self.paint(DIM, &rule.repeat(MARGIN + CELLS - title.len() - 1)),
            wrap("", story(scene.fault)),
            "",
            self.paint(DIM, &axis.ticks()),
            self.run(Detector::Plain, &scene.plain, &axis),
            self.run(Detector::SafeTimer, &scene.safetimer, &axis),
        )
    }

    fn run(self, detector: Detector, run: &Run, axis: &Axis) -> String {
        let mut text = format!(
            "{}{}, longest outage {:.0} ms, {}\n",
            self.paint(BOLD, &format!("{:MARGIN$}", label(detector))),
            self.paint(
                harm(run),
                &count(run.split_brain_writes, "split-brain write")
            ),
            run.outage_ms,
            count(run.failovers, "failover"),
        );
        let mut fault = [BLANK; CELLS];
        let end = run.fault_end_ms.unwrap_or(run.end_ms);
        fault[axis.cell(0.0)..=axis.cell(end)].fill((self.glyph('━', '='), YELLOW));
        text += &self.row("fault", &fault);
        for host in [PRIMARY, STANDBY] {
            text += &self.row(host, &self.writes(host, run, axis));
        }
        text += &self.verdicts(run, axis);
        if run.false_starts > 0 {
            let note = format!(
                "After {}: on this busy machine, the primary lost its role before the fault.",
                count(run.false_starts, "false start")
            );
            text += &wrap("  ", &note);
        }
        text
    }

    fn writes(self, host: &str, run: &Run, axis: &Axis) -> [Cell; CELLS] {
        let mut cells = [BLANK; CELLS];
        cells[..=axis.cell(run.end_ms)].fill((self.glyph('·', '.'), DIM));
        // Split brain is drawn last, so that a single such write shows.
        for (split_brain, cell) in [(false, self.writing()), (true, SPLIT_BRAIN)] {
            for span in &run.spans {
                if span.host == host && span.split_brain == split_brain {
                    cells[axis.cell(span.from_ms)..=axis.cell(span.to_ms)].fill(cell);
                }
            }
        }
        cells
    }

    /// A row of marks, then each reason the first time that it was given.
    fn verdicts(self, run: &Run, axis: &Axis) -> String {
        let (mut marks, mut reasons) = ([BLANK; CELLS], String::new());
        for (position, said) in run.verdicts.iter().enumerate() {
            let mark = match said.verdict {
                Verdict::Alive => ('A', GREEN),
                Verdict::Suspect => ('S', YELLOW),
                Verdict::Dead => ('D', BOLD),
            };
            marks[axis.cell(said.at_ms)] = mark;
            if !(run.verdicts[..position].iter()).any(|it| it.reason == said.reason) {
                let word = said.verdict.as_str();
                let lead = format!("{:MARGIN$}{:4.0} ms {word:8}", "", said.at_ms);
                reasons += &wrap(&lead, &said.reason).replacen(word, &self.paint(mark.1, word), 1);
            }
        }
        self.row("verdicts", &marks) + &reasons
    }

    pub fn summary(self, report: &Report) -> String {
        let columns = |[split, outage, failovers]: [&str; 3], colour| {
            let split = self.paint(colour, &format!("{split:>18}"));
            format!("  {split}{outage:>9}{failovers:>11}")
        };
        let results = |run: &Run| {
            let outage = format!("{:.0} ms", run.outage_ms);
            let [split, failovers] = [run.split_brain_writes, run.failovers].map(|n| n.to_string());
            columns([&split, &outage, &failovers], harm(run))
        };
        let [plain, safetimer] = [Detector::Plain, Detector::SafeTimer].map(|detector| {
            let title = format!("{} ", label(detector));
            let rule = self.glyph('─', '-').to_string().repeat(38 - title.len());
            self.paint(BOLD, &title) + &self.paint(DIM, &rule)
        });
        let heads = columns(["split-brain writes", "outage", "failovers"], PLAIN);
        let title = self.paint(BOLD, &format!("{:17}", "Summary"));
        let mut text = format!("\n{title}  {plain}    {safetimer}\n");
        text += &format!("{:17}{heads}  {heads}\n", "");
        for scene in &report.scenes {
            let (plain, safetimer) = (results(&scene.plain), results(&scene.safetimer));
            text += &format!("{:17}{plain}  {safetimer}\n", name(scene.fault));
        }

        let total = |run: fn(&Scene) -> &Run| -> usize {
            let runs = report.scenes.iter().map(run);
            runs.map(|it| it.split_brain_writes).sum()
        };
        text += &format!(
            "\nSplit-brain writes in all: {} under the plain timeout, {} under SafeTimer.\n",
            total(|scene| &scene.plain),
            total(|scene| &scene.safetimer)
        );
        if !report.promise_held() {
            text += &self.paint(RED, "That breaks SafeTimer's promise. Please report it.");
            text += "\n";
        }
        text
    }

    fn row(self, label: &str, cells: &[Cell]) -> String {
        let used = cells.iter().rposition(|cell| *cell != BLANK);
        let cells = self.cells(&cells[..used.map_or(0, |last| last + 1)]);
        let row = format!("{:MARGIN$}{cells}", format!("  {label}"));
        format!("{}\n", row.trim_end())
    }

    fn cells(self, cells: &[Cell]) -> String {
        (cells.chunk_by(PartialEq::eq))
            .map(|same| self.paint(same[0].1, &same[0].0.to_string().repeat(same.len())))
            .collect()
    }

    fn writing(self) -> Cell {
        (self.glyph('■', '#'), GREEN)
    }

    fn glyph(self, unicode: char, ascii: char) -> char {
        if self.unicode { unicode } else { ascii }
    }

    fn paint(self, colour: &str, text: &str) -> String {
        if self.colour && colour != PLAIN {
            format!("\x1b[{colour}m{text}\x1b[0m")
        } else {
            text.into()
        }
    }
}

pub fn playing(fault: Fault, detector: Detector) -> String {
    format!("Playing: {}, {} ...", name(fault), label(detector))
}

fn name(fault: Fault) -> &'static str {
    match fault {
        Fault::Partition => "Partition",
        Fault::FrozenDaemon => "Frozen daemon",
        Fault::FrozenService => "Frozen service",
        Fault::StalledRing => "Stalled ring",
        Fault::Crash => "Crash",
        Fault::Blip => "Blip",
    }
}

fn story(fault: Fault) -> &'static str {
    match fault {
        Fault::Partition => {
            "The switch drops all that passes between the primary and the other hosts. Every link \
             stays up, and clients still reach both sides."
        }
        Fault::FrozenDaemon => {
            "The daemon that sends the primary's heartbeats is stopped, while its service runs on."
        }
        Fault::FrozenService => {
            "The primary's service is stopped, then resumed with requests waiting in its sockets. \
             The plain daemon asks it to end with SIGTERM, as a service manager would."
        }
        Fault::StalledRing => {
            "The primary is well, but its heartbeats wait unread in the standby's receive rings."
        }
        Fault::Crash => "The primary is unplugged and killed, without a word.",
        Fault::Blip => {
            "For a moment, no host reaches any other. SafeTimer mutes the primary, which then \
             resumes with its data and its connections."
        }
    }
}

fn label(detector: Detector) -> &'static str {
    match detector {
        Detector::Plain => "Plain timeout",
        Detector::SafeTimer => "SafeTimer",
    }
}

fn harm(run: &Run) -> &'static str {
    if run.split_brain_writes > 0 {
        RED
    } else {
        GREEN
    }
}

fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// Fills lines with the words of `text`. The first begins with `lead`, and the rest align with it.
fn wrap(lead: &str, text: &str) -> String {
    let (mut done, mut line) = (String::new(), lead.to_owned());
    for word in text.split_whitespace() {
        if line.len() + word.len() >= WIDTH {
            done += &format!("{}\n", line.trim_end());
            line = " ".repeat(lead.len());
        }
        line += &format!("{word} ");
    }
    format!("{done}{}\n", line.trim_end())
}
