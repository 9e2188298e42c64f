//! `test-racer DIRECTORY TRANSPORT ZONE KEY CALLS`, which does what tests/c/racer.c does.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [directory, transport, zone, key, calls] = &arguments[..] else {
        return Err("usage: test-racer DIRECTORY TRANSPORT ZONE KEY CALLS".into());
    };
    let limiter = ratezone::Limiter::connect(Some(directory.as_ref()), transport.parse()?)?;
    let zone = limiter.zone(zone)?;
    println!("ready");
    std::io::stdin().read_line(&mut String::new())?;
    let mut allowed = 0;
    for _ in 0..calls.parse::<u64>()? {
        let decision = zone.check(key)?;
        assert!(!decision.degraded());
        allowed += u64::from(decision.allowed);
    }
    println!("{allowed}");
    Ok(())
}
