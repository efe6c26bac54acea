"""The client operations that create, open, list and delete studies, shared by the blocking and the asyncio client.

A transport may resend any request whose response was lost, so every request here is idempotent.
"""

import contextlib

from loglip.remote import wire
from loglip.remote.study_handle import StudyHandle, generate_request_id
from loglip.remote.transport import Transport
from loglip.v1 import service_pb2 as pb
from loglip_core import inputs
from loglip_core.errors import BadCheckpoint, LoglipError
from loglip_core.serialization.frame import decode_frame
from loglip_core.spec import Spec
from loglip_core.trial import Summary


async def create_study(transport: Transport, name: str, spec: Spec) -> StudyHandle:
    return await _open_study(transport, "CreateStudy", name, spec, spec=spec.encode())


async def get_study(transport: Transport, name: str) -> StudyHandle:
    return await _open_study(transport, "GetStudy", name, None, contract_version=wire.CONTRACT_VERSION)


async def restore_study(transport: Transport, name: str, data: bytes) -> StudyHandle:
    decode_frame(data)  # Rejects data that no request can carry, with the error that the server would give.
    return await _open_study(
        transport, "RestoreStudy", name, None, checkpoint=bytes(data), request_id=generate_request_id()
    )


async def _open_study(
    transport: Transport, method: str, name: str, declared_spec: Spec | None, **fields: object
) -> StudyHandle:
    request = wire.get_request_type(method)(study=inputs.validate_study_name(name), **fields)
    response = await transport.call(method, request)
    if not response.HasField("revision"):  # That server silently ignores constraints, standard errors and edits.
        raise LoglipError("the server runs loglip 0.1.0, which is older than this client: upgrade the server first")
    return StudyHandle(transport, name, response.uid, Spec.decode(response.spec), response.revision, declared_spec)


async def list_names(transport: Transport) -> list[str]:
    return [name for page in await _list_pages(transport, summarize=False) for name in page.studies]


async def list_summaries(transport: Transport) -> list[Summary]:
    pages = await _list_pages(transport, summarize=True)
    return [wire.decode_summary(summary) for page in pages for summary in page.summaries]


async def _list_pages(transport: Transport, summarize: bool) -> list[pb.ListStudiesResponse]:
    pages = [await transport.call("ListStudies", pb.ListStudiesRequest(summarize=summarize))]
    while token := pages[-1].next_page_token:
        pages.append(await transport.call("ListStudies", pb.ListStudiesRequest(page_token=token, summarize=summarize)))
    return pages


async def delete_study(transport: Transport, name: str) -> None:
    """Delete by uid, so that a retry cannot delete a new study of the same name."""
    uid, request = (
        "",
        pb.GetStudyRequest(study=inputs.validate_study_name(name), contract_version=wire.CONTRACT_VERSION),
    )
    with contextlib.suppress(BadCheckpoint):  # A corrupt study has no readable uid, but can still be deleted.
        uid = (await transport.call("GetStudy", request)).uid
    await transport.call("DeleteStudy", pb.DeleteStudyRequest(study=name, uid=uid))
