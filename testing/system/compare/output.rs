//! The terminal, Markdown and HTML.

use super::*;

fn hostile() -> Desk {
    let desk = Desk::new();
    let side = |level| {
        table("name,ms", around(level, 9), |_, it| {
            format!("<script>x|*y*\x1b[2J,{it}")
        })
    };
    desk.write("a", side(100.0)).write("b", side(150.0));
    desk
}

#[test]
fn names_stay_text_in_every_format() {
    let desk = hostile();
    for command in ["compare a b", "trend a"] {
        let terminal = desk.run(&format!("{command} --html page.html")).out;
        assert!(terminal.contains("<script>x|*y*") && !terminal.contains('\x1b'));
        let markdown = desk.run(&format!("{command} --markdown")).out;
        assert!(markdown.contains(r"| \<script\>x\|\*y\*"), "{markdown}");
        let page = desk.read("page.html");
        assert!(page.contains("Content-Security-Policy\" content=\"default-src 'none'"));
        assert!(page.contains("&lt;script&gt;") && page.contains("<circle"));
        assert!(
            !["<script", "src=", "href="]
                .iter()
                .any(|it| page.contains(it))
        );
    }
}

#[test]
fn dates_are_spaced_by_time() {
    let days = [1, 2, 3, 4, 5, 6, 25];
    let text = table("date,ms", around(10.0, 7), |at, it| {
        format!("2024-02-{:02},{it}", days[at])
    });
    let desk = Desk::new();
    desk.write("a", text).run("trend a --html page.html");
    let page = desk.read("page.html");
    let dots = page.split("<circle cx=\"").skip(1).take(7);
    let x = Vec::from_iter(dots.map(|it| it.split('"').next().unwrap().parse::<f64>().unwrap()));
    near(&((x[6] - x[5]) / (x[5] - x[0])).into(), 19.0 / 5.0, 0.05);
}

#[test]
fn the_answer_comes_first() {
    let text = hostile().run("compare a b").out;
    let answer = text.lines().nth(1).unwrap();
    assert!(
        answer.starts_with("Regression:") && answer.ends_with("+50.0%."),
        "{text}"
    );
}

#[test]
fn a_dashboard_never_overwrites_results() {
    let desk = hostile();
    let before = desk.read("a");
    desk.refuses("compare --html a b", "would overwrite");
    assert_eq!(desk.read("a"), before);
}
