//! The result document, its rows and findings, and the table of fields. It imports nothing from the other modules.

mod document;
mod environment;
mod fabric;
mod field;
mod fields;
mod figures;
mod finding;
mod inventory;
mod latency;
mod matrix;
mod other;
mod parts;
pub mod placement;
mod posting;
mod row;
mod scan;
mod series;
mod settings;
mod status;
mod tabular;
mod text;
mod trend;
mod verdict;
mod view;

pub use self::document::{Document, SCHEMA, UNFINISHED};
pub use self::environment::{
    AdapterRecord, Distance, Environment, GpuRecord, Link, NcclRecord, Path, RankRecord, Service, Sharing,
    TransportName,
};
pub use self::fabric::{Fabric, FabricNode, FabricPort, FabricRecord, Port};
pub use self::field::{Field, Role, unlisted_field};
pub use self::fields::FIELDS;
pub use self::figures::{Estimate, Figures, RailRecord};
pub use self::finding::{Finding, Severity};
pub use self::inventory::{NodeRecord, PortRecord, Property};
pub use self::latency::Latency;
pub use self::matrix::{Endpoint, Matrix, Sample, median, quantile};
pub use self::other::OtherRow;
pub use self::placement::Placement;
pub use self::posting::Posting;
pub use self::row::{ReadRow, Row, RowKind, fields_of};
pub use self::scan::{EndpointRecord, HeatMap, RailHeatMap, ScanSummary};
pub use self::series::{Point, PortSeries, Series, worse};
pub use self::settings::{
    Device, Direction, Doorbell, Mem, Op, PathSettings, Pinning, Post, QpType, StopRule, Test,
};
pub use self::status::{Status, invalid, reworded, system_error, unavailable};
pub use self::tabular::{Cell, GridCell, Group, Tabular};
pub use self::text::{
    distinct, excerpt, human_duration, human_size, json, listed, most_common, natural_key, or_dash, plain,
    significant, spelled,
};
pub use self::trend::{PortFigure, Trends};
pub use self::verdict::{Acceptance, Criterion, NodeVerdict, Untested, Verdict};
pub use self::view::View;
