# GitHub's REST API: the agent works on one repository, on branches of its own, and asks to merge.
#
#   toolgate serve --policy examples/github.yaml --secret github/token=env:GITHUB_TOKEN
#
# Replace example-org/app, and its id from `gh api repos/OWNER/NAME --jq .id`.
apiVersion: toolgate.dev/v1alpha1
kind: GatePolicy
metadata:
  name: github
spec:
  upstream:
    protocol: HTTP
    url: https://api.github.com
    auth:
      bearer:
        secretRef: {name: github, key: token}
  agents:
    # Outside a cluster, use the entry that `toolgate keygen coder` prints.
    - serviceAccount: coder
  # Anyone can write an issue, so hold calls that seem to follow one's orders.
  flow: Targeted
  rules:
    - name: read
      methods: [GET]
      # Paging links name the repository by its id.
      paths: [/repos/example-org/app/**, /repositories/123456789/**, /user, /rate_limit]

    - name: discuss
      methods: [POST]
      paths:
        - /repos/example-org/app/{issues,pulls}
        - /repos/example-org/app/issues/*/{comments,labels}
      rateLimit: {max: 30, per: 1h}

    - name: own-branches
      methods: [POST]
      paths: [/repos/example-org/app/git/refs]
      constraints: ["has(args.ref) && args.ref.startsWith('refs/heads/agent/')"]

    # Without `branch`, GitHub commits to the default branch.
    - name: commit
      methods: [PUT]
      paths: [/repos/example-org/app/contents/**]
      constraints: ["has(args.branch) && args.branch.startsWith('agent/')"]

    # A workflow runs with the repository's secrets, on any branch.
    - name: no-workflows
      methods: [PUT]
      paths: [/repos/*/*/contents/.github/**]
      allow: false

    - name: merge
      methods: [PUT]
      paths: [/repos/example-org/app/pulls/*/merge]
      requireApproval: true

    # Rules cannot see into a GraphQL query, and one can do all of the above.
    - name: no-graphql
      paths: [/graphql]
      allow: false
