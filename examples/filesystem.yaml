# The official filesystem MCP server: the agent reads the workspace, writes only drafts, and asks
# before it moves anything.
#
#   toolgate serve --policy examples/filesystem.yaml
#
# That server speaks only stdio, so it needs a Streamable HTTP bridge. The tests' one prints its URL:
#
#   ./dev run node e2e/peers/bridge.ts /srv/workspace
#
# Set `url`, and replace the agent with the entry that `toolgate keygen editor` prints. Then give the
# MCP client http://127.0.0.1:3000/mcp/default/files and the header `Authorization: Bearer KEY`.
apiVersion: toolgate.dev/v1alpha1
kind: GatePolicy
metadata:
  name: files
spec:
  upstream:
    protocol: MCP
    url: http://127.0.0.1:8000/mcp
  agents:
    - name: editor
      keySha256: "0000000000000000000000000000000000000000000000000000000000000000"
  rules:
    - name: read
      tools: [read_text_file, list_directory, get_file_info]
      tier: Read
    # To the gateway an argument is only text: it resolves neither `..` nor symbolic links.
    - name: write-drafts
      tools: [write_file, edit_file]
      tier: Write
      constraints:
        - "args.path.startsWith('/srv/workspace/drafts/')"
        - "!args.path.contains('..')"
    - name: move
      tools: [move_file]
      tier: Destructive
      requireApproval: true
  approval:
    timeout: 15m
