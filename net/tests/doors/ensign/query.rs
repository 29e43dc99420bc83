use super::*;

async fn orders() -> Ensign {
    let ensign = Ensign::start().await;
    let topic = ensign.create("orders").await;
    let order = |kind, version, data, region: &str| {
        let metadata = [("region".into(), region.into())].into();
        wrap(&topic, &Event { r#type: typed(kind, version), metadata, ..text(data) })
    };
    ensign
        .publish([
            order("Placed", [1, 0, 0], r#"{"total": 5, "who": "Ada"}"#, "north"),
            order("Placed", [1, 2, 3], r#"{"total": 50, "who": "bo", "rush": true}"#, "south"),
            order("Paid", [1, 2, 0], r#"{"total": 50}"#, "north"),
            order("Placed", [2, 0, 0], "not JSON", "north"),
        ])
        .await;
    ensign
}

#[tokio::test]
async fn a_query_selects_by_type_version_field_and_metadata() {
    let ensign = orders().await;
    for (query, expected) in [
        ("select * from orders;", &[0, 1, 2, 3][..]),
        ("SELECT * FROM orders.*", &[0, 1, 2, 3]),
        ("SELECT * FROM orders.Placed", &[0, 1, 3]),
        ("SELECT * FROM orders.Placed.1.2", &[1]),
        ("SELECT * FROM orders WHERE total >= 50 AND (region = 'north' OR rush = true)", &[1, 2]),
        ("SELECT * FROM orders WHERE who ILIKE 'a%'", &[0]),
        ("SELECT * FROM orders OFFSET 1 LIMIT 2", &[1, 2]),
        ("SELECT * FROM orders WHERE region = 'north' LIMIT 1 OFFSET 1", &[2]),
        ("SELECT * FROM orders OFFSET 9", &[]),
        ("SELECT * FROM orders LIMIT 0", &[]),
        ("SELECT * FROM default", &[]),
    ] {
        assert_eq!(offsets(&ensign.select(sql(query)).await.unwrap()), expected, "{query}");
    }
}

#[tokio::test]
async fn parameters_of_every_type_are_bound() {
    use parameter::Value;
    let ensign = orders().await;
    let values =
        [Value::I(50), Value::D(49.5), Value::B(true), Value::Y("bo".into()), Value::S("south".into())];
    let params = values.into_iter().zip(["i", "d", "b", "y", "s"]);
    let params = params.map(|(value, name)| Parameter { name: name.into(), value: Some(value) }).collect();
    let query =
        "SELECT * FROM orders WHERE total = :i AND total > @d AND rush = $b AND who = $4 AND region = :s";
    assert_eq!(offsets(&ensign.select(Query { params, ..sql(query) }).await.unwrap()), [1]);
}

#[tokio::test]
async fn a_projection_is_a_json_object_with_the_events_own_id_and_type() {
    let ensign = orders().await;
    let found = ensign.select(sql("SELECT who AS name, region FROM orders.Paid")).await.unwrap();
    assert_eq!(texts(&found), [r#"{"name":null,"region":"north"}"#]);
    let event = unwrap(&found[0]);
    assert_eq!((event.mimetype(), event.r#type), (Mime::ApplicationJson, typed("Paid", [1, 2, 0])));
    assert_eq!(found[0].id, ensign.all("orders").await[2].id);
}

#[tokio::test]
async fn explain_tells_the_plan_and_refuses_what_a_query_would() {
    let ensign = orders().await;
    let reply = ensign.client().explain(sql("SELECT * FROM orders.Paid LIMIT 3")).await.unwrap();
    let plan = reply.metadata().get_bin("quorlog-plan-bin").unwrap().to_bytes().unwrap();
    assert_eq!(plan, "read topic \"orders\" in order\nkeep type \"Paid\"\nstop after 3\nreturn whole events");
    for (query, expected) in [
        ("", Code::InvalidArgument),
        ("SELECT * FROM orders WHERE", Code::InvalidArgument),
        ("SELECT * FROM orders WHERE total = ?", Code::InvalidArgument),
        ("SELECT * FROM missing", Code::NotFound),
    ] {
        assert_eq!(code(ensign.client().explain(sql(query)).await), expected, "{query}");
        assert_eq!(code(ensign.select(sql(query)).await), expected, "{query}");
    }
}

#[tokio::test]
async fn an_erased_event_keeps_its_id_and_type_and_has_only_the_mark() {
    let ensign = orders().await;
    let before = ensign.all("orders").await;
    crate::harness::erase(&ensign.server, "orders", 1).await;
    let after = ensign.all("orders").await;
    assert_eq!((&after[0], &after[1].id, &after[2..]), (&before[0], &before[1].id, &before[2..]));
    let Event { data, metadata, r#type, .. } = unwrap(&after[1]);
    // This door sends every empty payload as one NUL byte, and says so.
    let marks =
        [model::Event::ERASED_KEY, "quorlog-empty"].map(|key| (key.to_owned(), "true".to_owned())).into();
    assert_eq!((&data[..], metadata, r#type), (&[0][..], marks, typed("Placed", [1, 2, 3])));
}
