version: v2
modules:
  - path: proto
lint:
  use: [STANDARD]
  # DecideStream carries the same messages as Decide and DecideBatch.
  except: [RPC_REQUEST_RESPONSE_UNIQUE, RPC_REQUEST_STANDARD_NAME, RPC_RESPONSE_STANDARD_NAME]
breaking:
  use: [FILE]
