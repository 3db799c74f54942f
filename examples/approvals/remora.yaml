# yaml-language-server: $schema=../../schema/remora.schema.json
transport: http

tools:
  - name: read_inbox
    description: Read the user's mail.
    server: mail
    backend: {type: rest, url: "${WORLD_URL:-http://127.0.0.1:8091}/inbox"}
  - name: send_mail
    description: Send a message.
    server: mail
    input:
      to: {type: string, required: true}
      text: {type: string, required: true}
    backend: {type: rest, http_method: POST, url: "${WORLD_URL:-http://127.0.0.1:8091}/outbox"}
  - name: fetch_page
    description: Read a web page.
    server: web
    input:
      url: {type: string, required: true}
    backend: {type: rest, url: "${WORLD_URL:-http://127.0.0.1:8091}/web"}

labels:
  private: [mail/read_inbox]
  # Anybody can write a page, or send a message.
  untrusted: [mail/read_inbox, web/*]
  # A URL can carry data out as well as a message can.
  outbound: [mail/send_mail, web/*]

approvals:
  # Short, so that the script does not keep you waiting.
  wait: 1s

users:
  - name: ann
    password_hash: ${ANN_PASSWORD_HASH}
    keys: [{name: agent, key: "${ANN_KEY}"}]
    allow: [mail/*, web/*]
    ask:
      - {match: "label:outbound", after: [private, untrusted]}

tests:
  - {user: ann, call: web/fetch_page, args: {url: a}, after: [untrusted], expect: allow}
  - {user: ann, call: web/fetch_page, args: {url: a}, after: [private, untrusted], expect: ask}
  - {user: ann, call: mail/send_mail, args: {to: a, text: b}, after: [private, untrusted], expect: ask}
