# yaml-language-server: $schema=../../schema/included.schema.json
users:
  - name: alice
    admin: true
    roles: [operator]
    secrets: {github_token: "${ALICE_GITHUB}"}
    keys:
      - {name: laptop, key: "${ALICE_KEY}"}
      - {name: ci, key: "${CI_KEY}", allow: [firewall/list_*]}
      - {name: api, key: "${ALICE_ADMIN_KEY}", scopes: [admin]}

  - name: bob
    roles: [support]
    keys:
      - {name: laptop, key: "${BOB_KEY}"}
