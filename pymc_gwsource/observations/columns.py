"""What the columns of an export mean."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache

# The usual names for each role, as keys, best first. They include those of USGS NWIS, the Water
# Quality Portal, EQuIS, ESdat, GWSDAT and MANAGES.
_USUAL = {
    "well": """well wellid siteno sitenumber sysloccode monitoringlocationidentifier locationid
        locationcode locid siteid stationid stationcode wellname wellno wellnumber wellcode obswell
        observationwell monitoringwell monitoringpoint samplepoint samplingpoint samplelocation
        borehole boreholeid bore boreid piezometer locationname location station stationname
        sitenm sitename site point name clientsampleid fieldid samplename sampleid sample id""",
    "time": """sampledate sampledt sampledatetime sampleddatetime datesampled sampleddate
        samplingdate collectiondate datecollected collecteddate collectdate activitystartdate levdt
        measurementdate date datetime timestamp sampled collected elapsedtime elapsed elapseddays
        timedays timed days day time t year years""",
    "analyte": """analyte analytename constituent constituentname parameter parametername
        paramname param parmshortnm parmnm chemicalname chemname chemical characteristicname
        compound contaminant determinand determinant substance species variable""",
    "value": """value result resultva resultvalue resultnumeric analysisresult resultmeasurevalue
        reportresultvalue reportedresult finalresult concentration conc measuredvalue measurement
        results reading activity""",
    "unit": """unit units unitcd resultunit resultunits reportresultunit defaultunit uom
        resultmeasuremeasureunitcode unitofmeasure concentrationunit concunits""",
    "qualifier": """qualifier qualifiers qual q flag flags remarkcd remark remarkcode ltmeasure
        labqualifier labqualifiers labqual labflag resultqualifier resultflag dataqualifier
        interpretedqualifiers validatorqualifiers measurequalifiercode
        resultdetectionconditiontext detectioncondition prefix sign operator modifier""",
    "censored": "censored cens cen nondetect isnondetect nd ndflag belowlimit belowdetection bdl",
    "detected": "detected detect detectflag isdetected",
    "limit": """limit reportinglimit reportingdetectionlimit reportlimit rptlevva rl mrl rdl pql eql
        loq lor quantitationlimit detectionlimit detectionquantitationlimitmeasuremeasurevalue
        detlimit methoddetectionlimit mdl dl lod mda""",
    "limit_unit": """limitunit limitunits detectionlimitunit eqlunits
        detectionquantitationlimitmeasuremeasureunitcode""",
    "sigma": "sigma sd labsd labsdva stdev stddev std standarddeviation standarderror",
    "sample_type": """sampletype sampletypecd sampletypecode mediumcd activitytypecode qctype
        qccode type""",
    "x": "x xcoord xcoordinate xm xft easting eastings east utmx utme",
    "y": "y ycoord ycoordinate ym yft northing northings north utmy utmn",
    "z": "z zcoord zcoordinate zm zft",
    "depth": "",  # may be that of the well, the water or the sample, so the user must name it
    "screen_top": "screentop",
    "screen_bottom": "screenbottom",
}
PLACE = ("x", "y", "z", "depth", "screen_top", "screen_bottom")
#: The roles that describe one result; a wide table has them once per analyte.
RESULT = ("value", "unit", "qualifier", "censored", "detected", "limit", "limit_unit", "sigma")
_UNIT_IN_NAME = re.compile(
    r"(.+?)[\s_,]*(?:[(\[]([^()\[\]]*)[)\]]"
    r"|(?<=[\s_,])((?:[munµμk]?g|pci|bq)(?:/|_per_|_)?(?:l|m3)|pp[mb]|m|ft))",
    re.IGNORECASE,
)
_LOOKS_LIKE_UNIT = re.compile(r"\S+ ?/ ?\S+.*|pp[mbt]|(m|ft|feet|d|days|y|years)\b.*|%", re.I)


@lru_cache(maxsize=4096)
def key(text: str) -> str:
    """A name without its case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", text).casefold())


@lru_cache(maxsize=4096)
def split_unit(heading: str) -> tuple[str, str]:
    """``Benzene (µg/L)`` and ``benzene_ug_l`` as a name and a unit; the unit may be empty."""
    match = _UNIT_IN_NAME.fullmatch(heading) if len(heading) < 200 else None
    if match and match[3]:
        return match[1], re.sub(r"(?i)(?<=[giq])(_per_|_|)(?=l$|m3$)", "/", match[3])
    if match and _LOOKS_LIKE_UNIT.fullmatch(match[2].strip()):
        return match[1], match[2].strip()
    return heading, ""


def keys_of(heading: str) -> set[str]:
    """The keys that a heading answers to: with and without its unit."""
    return {key(heading), key(split_unit(heading)[0])} - {""}


class Names:
    """Finds the columns for a role: those that the user named, or else the usual ones."""

    def __init__(self, named: Mapping[str, str | Sequence[str] | None]) -> None:
        if unknown := [role for role in named if role not in _USUAL]:
            raise ValueError(f"columns= has the unknown role(s) {unknown}; use {list(_USUAL)}.")
        self.named = {
            role: [names] if isinstance(names, str) else list(names or ())
            for role, names in named.items()
        }
        taken = {key(name) for names in self.named.values() for name in names}
        self.keys = {
            role: [key(name) for name in self.named[role]]
            if role in self.named
            else [name for name in usual.split() if name not in taken]
            for role, usual in _USUAL.items()
        }

    def all(self, role: str, headings: Iterable[str], prefix: str = "") -> list[str]:
        """The headings that fit `role`, best first; `prefix` is the key of an analyte."""
        rank = {prefix + name: place for place, name in enumerate(self.keys[role])}
        ranks = {
            heading: min(rank[name] for name in fitting)
            for heading in headings
            if (fitting := keys_of(heading) & rank.keys())
        }
        return sorted(ranks, key=ranks.__getitem__)

    def first(self, role: str, headings: Iterable[str]) -> str | None:
        return next(iter(self.all(role, headings)), None)
