# yaml-language-server: $schema=../schema/included.schema.json
#
# Push notifications through ntfy. Set NTFY_TOPIC, and NTFY_URL for a server of your own.
tools:
  - name: send_notification
    description: Send a push notification to the user's devices.
    server: ntfy
    input:
      message: {type: string, required: true}
      title: {type: string}
      priority: {type: integer, description: From 1 (silent) to 5 (urgent), minimum: 1, maximum: 5}
      click: {type: string, description: A URL to open when the notification is tapped}
    # The whole answer names the topic, which is all that it takes to read or write there.
    select: $.{id,time}
    annotations: {destructive: false}
    backend:
      type: rest
      http_method: POST
      url: ${NTFY_URL:-https://ntfy.sh}
      body:
        topic: ${NTFY_TOPIC}
        message: $.input.message
        title: $.input.title
        priority: $.input.priority
        click: $.input.click
