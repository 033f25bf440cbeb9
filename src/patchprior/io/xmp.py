"""XMP packets: `metadata["xmp"]` is the XML. A DOM keeps the namespace prefixes, on which some readers rely."""

from typing import Any
from xml.dom import minidom
from xml.parsers.expat import ExpatError
from xml.sax.saxutils import quoteattr

from patchprior.image.data import ImageData

_RDF = "http://www.w3.org/1999/02/22-rdf-syntax-ns#"
_MEDIA_MANAGEMENT = "http://ns.adobe.com/xap/1.0/mm/"
_RESOURCE_EVENT = "http://ns.adobe.com/xap/1.0/sType/ResourceEvent#"
_EMPTY_PACKET = f'<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="{_RDF}"/></x:xmpmeta>'.encode()
_STALE_NAMESPACES = (
    "http://ns.adobe.com/hdr-gain-map/1.0/",
    "http://ns.adobe.com/xmp/note/",
    "http://ns.google.com/photos/1.0/camera/",
    "http://ns.google.com/photos/1.0/container/",
    "http://ns.google.com/photos/1.0/depthmap/",
    "http://ns.google.com/photos/1.0/image/",
    "http://ns.google.com/photos/dd/1.0/device/",
)
"""Their properties reference gain maps, videos or depth maps that are stored elsewhere in the source file."""
_STALE_PROPERTIES = {
    "http://ns.adobe.com/tiff/1.0/": ("Orientation", "ImageWidth", "ImageLength", "XResolution", "YResolution"),
    "http://ns.adobe.com/exif/1.0/": ("PixelXDimension", "PixelYDimension"),
    "http://ns.adobe.com/xap/1.0/": ("Thumbnails",),
}


def _parse_packet(packet: bytes) -> Any:
    """Return the `rdf:RDF` element, or `None` if the packet is malformed. XMP does not allow a DTD."""
    try:
        document = minidom.parseString(packet.rstrip(b"\0"))
        elements = document.getElementsByTagNameNS(_RDF, "RDF")
    except ExpatError, LookupError, ValueError, RecursionError:
        return None
    return elements[0] if elements and document.doctype is None else None


def _is_stale(node: Any) -> bool:
    return node.namespaceURI in _STALE_NAMESPACES or node.localName in _STALE_PROPERTIES.get(node.namespaceURI, ())


def _create_description(root: Any, content: str, attributes: str = "") -> Any:
    xml = f'<rdf:Description xmlns:rdf="{_RDF}" rdf:about="" {attributes}>{content}</rdf:Description>'
    return root.ownerDocument.importNode(minidom.parseString(xml).documentElement, True)


def parse_xmp(packet: bytes) -> bytes:
    """Return the packet without the properties that describe the source's encoding. It is empty if malformed."""
    if (root := _parse_packet(packet)) is None:
        return b""
    for description in root.getElementsByTagNameNS(_RDF, "Description"):
        for attribute in list(filter(_is_stale, description.attributes.values())):
            description.removeAttributeNode(attribute)
        for child in list(filter(_is_stale, description.childNodes)):
            description.removeChild(child)
    return bytes(root.ownerDocument.documentElement.toxml("utf-8"))


def build_xmp(image_data: ImageData, extra_description: tuple[str, str] | None = None) -> bytes:
    """Return the packet, with `history` added to `xmpMM:History`. It is empty if there is nothing to store.

    `extra_description` is the content and the attributes of one more `rdf:Description`, as XML.
    """
    packet = image_data.metadata.get("xmp")
    if not (packet or image_data.history or extra_description):
        return b""
    root = _parse_packet(packet or b"") or _parse_packet(_EMPTY_PACKET)
    if extra_description:
        root.insertBefore(_create_description(root, *extra_description), root.firstChild)
    if image_data.history:
        events = "".join(
            f'<rdf:li xmlns:stEvt="{_RESOURCE_EVENT}" stEvt:action="filtered" stEvt:softwareAgent="patchprior" '
            f"stEvt:parameters={quoteattr(''.join(filter(str.isprintable, str(entry))))}/>"
            for entry in image_data.history
        )
        history = f"<xmpMM:History><rdf:Seq>{events}</rdf:Seq></xmpMM:History>"
        description = _create_description(root, history, f'xmlns:xmpMM="{_MEDIA_MANAGEMENT}"')
        histories = root.getElementsByTagNameNS(_MEDIA_MANAGEMENT, "History")
        if histories and (sequences := histories[0].getElementsByTagNameNS(_RDF, "Seq")):
            for event in description.getElementsByTagNameNS(_RDF, "li"):
                sequences[0].appendChild(event)
        else:
            root.appendChild(description)
    return bytes(root.ownerDocument.documentElement.toxml("utf-8"))
