"""The least that the readers of ND2, CZI, LIF and OME-TIFF take for such a file."""

import struct
from pathlib import Path

import numpy as np
import tifffile

URN = "urn:uuid:00000000-0000-4000-8000-00000000000"


def _variant(name, value):
    """Encode one entry of Nikon's metadata."""
    label = f"{name}\0".encode("utf-16-le")
    if isinstance(value, dict):
        items = b"".join(_variant(*item) for item in value.items())
        length = 2 + len(label) + 12 + len(items)
        kind, body = 11, struct.pack("<IQ", len(value), length) + items + bytes(8 * len(value))
    elif isinstance(value, str):
        kind, body = 8, f"{value}\0".encode("utf-16-le")
    else:
        kind, code = {bool: (1, "?"), int: (3, "I"), float: (6, "d")}[type(value)]
        body = struct.pack(f"<{code}", value)
    return bytes([kind, len(name) + 1]) + label + body


def _chunk(name, data):
    return struct.pack("<IIQ", 0x0ABECEDA, len(name), len(data)) + name + data


def _nikon_plane(name, emission):
    spectra = {
        f"m_{kind}Spectrum": {"pPoint": {"Point0": {"dTValue": 1.0, "dWavelength": length}}}
        for kind, length in (("Emission", emission), ("Excitation", 405.0))
    }
    return {"sDescription": name, "uiColor": 0xFF00, "pFluorescentProbe": spectra}


def save_nd2(path, stack, frames=None):
    """Save planes of two channels, ZCYX: NA 1.2 in water, voxels of 0.1 by 0.3 um."""
    planes, channels, height, width = stack.shape
    attributes = {
        "uiWidth": width, "uiHeight": height, "uiWidthBytes": 2 * channels * width,
        "uiComp": channels, "uiBpcInMemory": 16, "uiBpcSignificant": 16,
        "uiSequenceCount": frames or planes,
    }  # fmt: skip
    named = {"a0": _nikon_plane("DAPI", 460.0), "a1": _nikon_plane("GFP", 510.0)}
    picture = {
        "bCalibrated": True, "dCalibration": 0.1, "dObjectiveNA": 1.2, "dRefractIndex1": 1.333,
        "sPicturePlanes": {"uiCount": 2, "sPlaneNew": named},
    }  # fmt: skip
    loop = {"eType": 4, "uLoopPars": {"uiCount": planes, "dZStep": 0.3}}
    text = "Plane #1:\n Line:1; ExW:405; Power: 5; On\nPlane #2:\n Line:2; ExW:488; Power: 9; On\n"
    chunks = {
        b"ImageAttributesLV!": _variant("SLxImageAttributes", attributes),
        b"ImageMetadataSeqLV|0!": _variant("SLxPictureMetadata", picture),
        b"ImageMetadataLV!": _variant("SLxExperiment", loop),
        b"ImageTextInfoLV!": _variant("SLxImageTextInfo", {"TextInfoItem_5": text}),
    }
    for number, plane in enumerate(stack[:frames]):
        chunks[b"ImageDataSeq|%d!" % number] = bytes(8) + np.moveaxis(plane, 0, -1).tobytes()
    body = _chunk(b"ND2 FILE SIGNATURE CHUNK NAME01!", b"Ver3.0".ljust(64, b"\0"))
    table = b""
    for name, data in chunks.items():
        table += name + struct.pack("<QQ", len(body), len(data))
        body += _chunk(name.ljust(4072, b"\0"), data)
    table += b"ND2 CHUNK MAP SIGNATURE 0000001!" + struct.pack("<Q", len(body))
    Path(path).write_bytes(body + _chunk(b"ND2 FILEMAP SIGNATURE NAME 0001!", table))


_ZEISS = """<ImageDocument><Metadata><Information>
<Image><ObjectiveSettings><ObjectiveRef Id="used"/></ObjectiveSettings><Dimensions><Channels>
<Channel Name="DAPI"><EmissionWavelength>460</EmissionWavelength><Color>#FF00FF00</Color></Channel>
<Channel Name="GFP"><EmissionWavelength>510</EmissionWavelength><Color>#FF00FF00</Color></Channel>
</Channels></Dimensions></Image>
<Instrument><Objectives><Objective Id="other"><LensNA>0.4</LensNA></Objective>
<Objective Id="used"><LensNA>1.2</LensNA><Immersion>Water</Immersion></Objective>
</Objectives></Instrument></Information><Scaling><Items>
<Distance Id="X"><Value>1e-7</Value></Distance><Distance Id="Y"><Value>1e-7</Value></Distance>
<Distance Id="Z"><Value>3e-7</Value></Distance></Items></Scaling></Metadata></ImageDocument>"""


def _segment(name, data):
    return struct.pack("<16sqq", name, len(data), len(data)) + data


def save_czi(path, stack, without=None, scenes=1):
    """Save as `save_nd2` does, each plane as two tiles away from the origin. Scene n adds n."""
    half = stack.shape[-1] // 2
    body, entries = b"", []
    for scene, z, c, tile in np.ndindex(scenes, *stack.shape[:2], 2):
        if (z, c) == without:
            continue
        pixels = stack[z, c, :, half * tile : half * (tile + 1)] + np.uint16(scene)
        axes = {"X": (half * tile - 50, half), "Y": (70, len(pixels))}
        axes |= {"Z": (z, 1), "C": (c, 1), "S": (scene, 1), "M": (tile, 1)}
        entry = struct.pack("<2siqiiBB4si", b"DV", 1, 544 + len(body), 0, 0, 0, 0, b"", len(axes))
        for name, (start, size) in axes.items():
            entry += struct.pack("<4siifi", name.encode(), start, size, 0, size)
        sizes = struct.pack("<iiq", 0, 0, pixels.nbytes)
        body += _segment(b"ZISRAWSUBBLOCK", sizes + entry.ljust(240, b"\0") + pixels.tobytes())
        entries.append(entry)
    listed = struct.pack("<i124x", len(entries)) + b"".join(entries)
    directory = _segment(b"ZISRAWDIRECTORY", listed)
    metadata = _segment(b"ZISRAWMETADATA", struct.pack("<i252x", len(_ZEISS)) + _ZEISS.encode())
    places = 544 + len(body), 544 + len(body) + len(directory)
    header = struct.pack("<i48xqq", 1, *places).ljust(512, b"\0")
    Path(path).write_bytes(_segment(b"ZISRAWFILE", header) + body + directory + metadata)


def save_lif(path, stack):
    """Save as `save_nd2` does."""
    planes, channels, height, width = stack.shape
    size = 2 * height * width
    axes = [(1, width, 1e-7, 2), (2, height, 1e-7, 2 * width), (3, planes, 3e-7, channels * size)]
    dimensions = "".join(
        f'<DimensionDescription DimID="{number}" NumberOfElements="{count}" Origin="0" Unit="m"'
        f' Length="{step * (count - 1)}" BitInc="0" BytesInc="{stride}"/>'
        for number, count, step, stride in axes
    )
    colours = "".join(
        '<ChannelDescription DataType="0" ChannelTag="0" Resolution="16" Min="0" Max="65535"'
        f' LUTName="Green" IsLUTInverted="0" BitInc="0" BytesInc="{number * size}"'
        ' NameOfMeasuredQuantity="" Unit=""/>'
        for number in range(channels)
    )
    detectors = "".join(
        f'<Detector Channel="{number}" IsActive="1"/><MultiBand Channel="{number}"'
        f' DyeName="Leica/{name}" LeftWorld="{middle - 20}" RightWorld="{middle + 20}"/>'
        for number, (name, middle) in enumerate([("DAPI", 460), ("GFP", 510)])
    )
    xml = (
        '<LMSDataContainerHeader Version="2"><Element Name="project"><Children>'
        '<Element Name="cells"><Data><Image><ImageDescription>'
        f"<Channels>{colours}</Channels><Dimensions>{dimensions}</Dimensions></ImageDescription>"
        '<Attachment><ATLConfocalSettingDefinition NumericalAperture="1.2" Immersion="WATER">'
        f"{detectors}</ATLConfocalSettingDefinition></Attachment></Image></Data>"
        f'<Memory Size="{stack.nbytes}" MemoryBlockID="block"/>'
        "</Element></Children></Element></LMSDataContainerHeader>"
    )
    head = struct.pack("<IIBI", 0x70, 2 * len(xml) + 5, 0x2A, len(xml)) + xml.encode("utf-16-le")
    block = struct.pack("<IIBQBI", 0x70, 24, 0x2A, stack.nbytes, 0x2A, 5)
    Path(path).write_bytes(head + block + "block".encode("utf-16-le") + stack.tobytes())


def ome(body, number=0):
    schema = "http://www.openmicroscopy.org/Schemas/OME/2016-06"
    return f'<?xml version="1.0"?><OME xmlns="{schema}" UUID="{URN}{number}">{body}</OME>'


def ome_image(plane, files):
    """Describe an image whose channels each lie in one of the numbered `files`."""
    blocks = "".join(
        f'<TiffData FirstC="{channel}" PlaneCount="1">'
        f'<UUID FileName="{file}.ome.tif">{URN}{file}</UUID></TiffData>'
        for channel, file in enumerate(files)
    )
    return (
        f'<Image ID="Image:{files[0]}"><Pixels ID="Pixels:{files[0]}" DimensionOrder="XYZCT"'
        f' Type="uint16" SizeX="{plane.shape[1]}" SizeY="{plane.shape[0]}" SizeZ="1" SizeT="1"'
        f' SizeC="{len(files)}" PhysicalSizeX="{0.1 * (1 + files[0])}">{blocks}</Pixels></Image>'
    )


def save_described(path, values, text, **options):
    tifffile.imwrite(
        path, values, description=text, metadata=None, photometric="minisblack", **options
    )


def save_micromanager(path, plane, text):
    """Micro-Manager puts its own header where the first page's list of tags usually is."""
    save_described(path, plane, text, extratags=[(51123, "s", 0, '{"Camera": "demo"}', True)])
    data = bytearray(Path(path).read_bytes())
    data += bytes(len(data) % 2)
    page = len(data)
    data += data[8 : 8 + 2 + 12 * data[8] + 4]
    summary = b'{"MicroManagerVersion": "2.0", "Frames": 1}'
    fields = page, 54773648, len(data), 483765892, 0, 99384722, 0, 2355492, len(summary)
    data[4 : 40 + len(summary)] = struct.pack("<9I", *fields) + summary
    Path(path).write_bytes(data + struct.pack("<7I", 3453623, 1, 0, 0, 0, 0, page))
