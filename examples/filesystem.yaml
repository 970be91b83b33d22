# @modelcontextprotocol/server-filesystem: the agent reads /srv/workspace, writes only drafts, and
# asks before it moves anything. That server needs a bridge; see docs/agents.md.
#
#   toolgate serve --policy examples/filesystem.yaml
#
# To a rule a path is only text: it resolves neither `..` nor symbolic links.
apiVersion: toolgate.dev/v1alpha1
kind: GatePolicy
metadata:
  name: files
spec:
  upstream:
    protocol: MCP
    url: http://127.0.0.1:8000/mcp
  agents:
    # Outside a cluster, use the entry that `toolgate keygen editor` prints.
    - serviceAccount: editor
  rules:
    # The server itself keeps these within the folders that it was started with.
    - name: read
      tools: ["read_*", "list_*", directory_tree, search_files, get_file_info]
      tier: Read

    - name: write-drafts
      tools: [write_file, edit_file, create_directory]
      constraints:
        - "has(args.path) && args.path.startsWith('/srv/workspace/drafts/') && !args.path.contains('..')"

    - name: move
      tools: [move_file]
      tier: Destructive
      requireApproval: true
  results:
    # Keys in files such as .env stay out of the model's context.
    mask: [secret]
  approval:
    timeout: 15m
