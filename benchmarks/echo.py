"""A bare grpcio server that returns each request's bytes: the most that any service on it can do."""

import grpc
import uvloop


async def echo(request: bytes, context: object) -> bytes:
    return request


async def echo_stream(requests, context) -> None:
    while (request := await context.read()) is not grpc.aio.EOF:
        await context.write(request)


async def serve(handler) -> None:
    server = grpc.aio.server(options=[("grpc.enable_channelz", 0)])
    server.add_registered_method_handlers(
        "decision.v1.DecisionService",
        {
            "Decide": grpc.unary_unary_rpc_method_handler(handler),
            "DecideStream": grpc.stream_stream_rpc_method_handler(echo_stream),
        },
    )
    port = server.add_insecure_port("127.0.0.1:0")
    await server.start()
    print(f"127.0.0.1:{port}", flush=True)
    await server.wait_for_termination()


if __name__ == "__main__":
    uvloop.run(serve(echo))
