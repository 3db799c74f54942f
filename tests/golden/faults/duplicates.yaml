defaults:
  backend: {type: rest, base_url: "https://api.example.com"}
tools:
  - {name: ping, server: api, backend: {url: /ping}}
  - {name: ping, backend: {url: /ping, url: /pong}}
  - {name: wiki__find, backend: {url: /find}}
servers:
  - {name: api, type: remote, url: "https://mcp.example.com"}
  - name: wiki
    type: remote
    url: https://wiki.example.com
    overrides: {search: {name: find}}
roles:
  - name: staff
  - name: staff
users:
  - name: ann
    keys:
      - {name: laptop, sha256: cfbf771e742def63c6b661fbd6bab4d338f56bc7bef85b27a873003b21eb6134}
      - {name: phone, sha256: cfbf771e742def63c6b661fbd6bab4d338f56bc7bef85b27a873003b21eb6134}
