//! Each change to logs, groups, tokens, schemas and members is one line in a node's log.

use quorlog_proto::ensign::Topic;
use quorlog_proto::ensign::ensign_client::EnsignClient;
use quorlog_tests::Node;
use serde_json::Value;

use crate::quorlog;

const ROOT: &str = "the-root-token-of-this-test";

/// The fields of each line in one string, which leaves out the details.
fn audited(node: &Node) -> Vec<String> {
    let logs = node.logs();
    let lines = logs.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let summary = |line: Value| {
        let fields = ["action", "log", "name", "caller", "token", "outcome"];
        Vec::from_iter(fields.iter().filter_map(|field| line[field].as_str())).join(" ")
    };
    lines.filter(|line| line["message"] == "audit").map(summary).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn every_change_is_logged_once_with_its_tokens_name_and_no_secret() {
    let mut cluster = quorlog().cluster(2, &["--log-format=json", "--root-token", ROOT]);
    cluster.nodes[0].root_token = Some(ROOT);
    let node = &cluster.nodes[0];
    let secret = node.run(&["token", "create", "ops", "--admin="]).text().trim().to_owned();
    let run = |line: &str| node.run(&Vec::from_iter(line.split(' ').chain(["--token", &secret])));
    let mut expected = vec!["create token ops root done".to_owned()];
    for (line, logged) in [
        ("log create a", "create log a"),
        ("append b first", "create log b"),
        ("append b second", ""),
        ("consume b --group g --limit 1", "create group b g"),
        ("group resize b g --lanes 2", "update group b g"),
        ("group reset b g --to head", "reset group b g"),
        ("group delete b g", "delete group b g"),
        ("log trim b --below 1", "trim log b"),
        ("log retain b --max-age 1d", "set retention b"),
        ("schema add s --type string", "add schema s"),
        ("schema add s --type string", ""),
        ("schema enforce b s", "enforce schema b s"),
        ("schema unenforce b", "unenforce schema b"),
        ("schema delete s", "delete schema s"),
        ("log archive b", "archive log b"),
        ("log destroy b --dry-run", ""),
        ("log destroy b", "destroy log b"),
        ("cluster transfer n1", "transfer leadership n1"),
        ("cluster remove n2", "remove member n2"),
    ] {
        run(line).ok();
        expected.extend((!logged.is_empty()).then(|| format!("{logged} token ops done")));
    }
    run("log create a").fails(1, &["already"]);
    run("token revoke ops").ok();
    let topic = Topic { name: "topic".into(), ..Topic::default() };
    EnsignClient::new(node.root_channel()).create_topic(topic).await.unwrap();
    expected.extend(["revoke token ops token ops done", "create log topic root done"].map(String::from));

    assert_eq!(audited(node), expected);
    assert!(!cluster.nodes[1].logs().contains("audit"));
    assert!(!node.logs().contains(&secret) && !node.logs().contains(ROOT));
}

#[test]
fn text_from_users_forges_no_line_and_no_field() {
    let cluster = quorlog().cluster(1, &[]);
    let name = "a\" caller=\"root\u{202e}";
    cluster.run(&["group", "create", name, "g"]).ok();
    cluster.run(&["snapshot", "delete", name, "k\nINFO audit \u{1b}[2J"]).ok();
    let logs = cluster.nodes[0].logs();
    let lines = Vec::from_iter(logs.lines().filter(|line| line.contains("audit")));
    assert_eq!(lines.len(), 2, "{logs}");
    assert!(
        lines
            .iter()
            .all(|line| line.contains(&format!("log={name:?} ")) && line.contains("caller=\"anonymous\""))
    );
    assert!(!logs.contains(['\u{1b}', '\u{202e}']));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_change_whose_outcome_is_unknown_is_logged_as_such() {
    let mut cluster = quorlog().cluster(2, &["--log-format=json", "--election-ms=1500"]);
    let leader = cluster.leader();
    cluster.nodes[1 - leader].pause();

    let mut request = tonic::Request::new(Topic { name: "late".into(), ..Topic::default() });
    request.set_timeout(std::time::Duration::from_millis(500));
    EnsignClient::new(cluster.nodes[leader].channel()).create_topic(request).await.unwrap_err();
    let line = quorlog_tests::wait_for("the line", || audited(&cluster.nodes[leader]).pop());
    assert_eq!(line, "create log late anonymous unknown");
}
