# Paste this at https://api.slack.com/apps, under Create New App, From a manifest. See docs/slack.md.
display_information:
  name: Toolgate
  description: Approve or deny the tool calls that Toolgate holds
features:
  bot_user:
    display_name: Toolgate
    always_online: false
oauth_config:
  scopes:
    bot:
      - chat:write
settings:
  socket_mode_enabled: true
  interactivity:
    is_enabled: true
  org_deploy_enabled: false
  token_rotation_enabled: false
