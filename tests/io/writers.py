"""Writers of test inputs, for formats that no library writes."""

import struct


def write_lif(path, data, declared_width=None):
    """Write uint16 `data` of shape (tiles, slices, channels, height, width), with a spacing of 0.25 micrometers."""
    channels = "".join(
        '<ChannelDescription DataType="0" ChannelTag="0" Resolution="16" NameOfMeasuredQuantity="" Min="0" Max="1" '
        f'Unit="" LUTName="Gray" IsLUTInverted="0" BytesInc="{index * data.strides[2]}" BitInc="0"><ChannelProperty>'
        f"<Key>DyeName</Key><Value>Dye{index}</Value></ChannelProperty></ChannelDescription>"
        for index in range(data.shape[2])
    )
    sizes = (*data.shape[:-1], declared_width or data.shape[-1])
    strides = [stride * sizes[4] // data.shape[4] for stride in data.strides[:-1]] + [2]
    dimensions = "".join(
        f'<DimensionDescription DimID="{dimension_id}" NumberOfElements="{sizes[axis]}" Origin="0" '
        f'Length="{0.25e-6 * (sizes[axis] - 1)}" Unit="m" BytesInc="{strides[axis]}" BitInc="0"/>'
        for dimension_id, axis in ((1, 4), (2, 3), (3, 1), (10, 0))
    )
    xml = (
        '<LMSDataContainerHeader Version="2"><Element Name="Project"><Children><Element Name="Scan"><Data><Image>'
        f"<ImageDescription><Channels>{channels}</Channels><Dimensions>{dimensions}</Dimensions></ImageDescription>"
        f'</Image></Data><Memory Size="{data.nbytes}" MemoryBlockID="B"/></Element></Children></Element>'
        "</LMSDataContainerHeader>"
    )
    header = struct.pack("<IIBI", 0x70, 2 * len(xml) + 5, 0x2A, len(xml)) + xml.encode("utf-16-le")
    block_header = struct.pack("<IIBQBI", 0x70, 16, 0x2A, data.nbytes, 0x2A, 1) + "B".encode("utf-16-le")
    path.write_bytes(header + block_header + data.tobytes())
