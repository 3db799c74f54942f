# yaml-language-server: $schema=../../schema/included.schema.json
roles:
  - name: owner
    allow: ["*"]

  # Runs the house, but for its locks and its alarm, and can see what is down.
  - name: family
    allow:
      - home/*
      - {match: monitor/*, read_only: true}
    deny:
      - {match: home/call_service, when: 'args.domain in ["lock", "alarm_control_panel"]'}
    rate_limit: 120/min

  # Looks into faults, changes nothing, and stays out of the house.
  - name: observer
    allow: [{match: "*", read_only: true}]
    deny: [home/*]
    rate_limit: 30/min

users:
  - name: alice
    admin: true
    roles: [owner]
    keys:
      - {name: laptop, key: "${ALICE_LAPTOP_KEY}"}
      - {name: phone, key: "${ALICE_PHONE_KEY}", deny: [firewall/*]}
      - {name: api, key: "${ALICE_ADMIN_KEY}", scopes: [admin]}

  - name: bob
    roles: [family]
    keys: [{name: phone, key: "${BOB_KEY}"}]

  - name: night-agent
    roles: [observer]
    keys: [{name: cron, key: "${NIGHT_AGENT_KEY}"}]
