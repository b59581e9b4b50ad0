"""`--enable_ssl_refresh`: each handshake gets the certificate that the files hold by then."""

import ssl

from ayaserver import logs
from ayaserver.api.http.versions import file_version


class FreshCertificate:
    """An `sni_callback`, which is also called for clients that name no host."""

    def __init__(self, certfile: str, keyfile: str | None) -> None:
        self._certfile, self._keyfile = certfile, keyfile or certfile
        self._context: ssl.SSLContext | None = None
        self._versions: object = None
        self._problem = ""

    def __call__(self, connection: ssl.SSLObject, _: str | None, first: ssl.SSLContext) -> None:
        try:
            self._refresh()
        except OSError as error:
            if self._problem != (problem := str(error)):
                logs.log.warning("The earlier certificate stays in use: %s", problem)
            self._problem = problem
        connection.context = self._context or first

    def _refresh(self) -> None:
        versions = file_version(self._certfile), file_version(self._keyfile)
        if versions != self._versions:
            # A new context, since a pair that fails to load would spoil the one in use.
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(self._certfile, self._keyfile, password="")
            self._context, self._versions, self._problem = context, versions, ""
            logs.event("certificate read", file=self._certfile)
