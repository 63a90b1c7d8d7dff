// The API's types, under their own names. `.ci/page` generates openapi.d.ts from a live server.

type Schemas = import("./openapi.js").components["schemas"];

type Attempt = Schemas["Attempt"];
type Concern = Schemas["Concern"];
type Explanation = Schemas["Explanation"];
type Identity = Schemas["Identity"];
type Job = Schemas["Job"];
type JobMeasures = Schemas["JobMeasures"];
type JobSummary = Schemas["JobSummary"];
type LogLine = Schemas["LogLine"];
type Machine = Schemas["Node"];
type Measured = Schemas["Measured"];
type NodeGpu = Schemas["NodeGpu"];
type Overview = Schemas["Overview"];
type Partition = Schemas["PartitionStatus"];
type Queue = Schemas["QueueStatus"];
type QueueMeasured = Schemas["QueueMeasured"];
type Resources = Schemas["Resources"];
type UserStatus = Schemas["UserStatus"];
type WindowStatus = Schemas["WindowStatus"];
type Page<Item> = { items: Item[]; next?: string | null };

/** `signal` aborts when the session is over, or when one begins if `token` is null. */
type Session = { token: string | null; signal: AbortSignal };

/** The description of an element. */
type Tag = { name: string; attributes: Record<string, unknown>; children: (Tag | string)[] };
type Content = Tag | string | number | false | null | undefined | Content[];
type Column<Row> = [heading: Content, classes: string, cell: (row: Row) => Content];

/** What follows `#` in the address. */
type Place = { path: string; query: Record<string, string | undefined> };
type Query = Record<string, string | number | boolean | null | undefined>;

/** Reads what a view shows, and gives the means to draw that. It is called again and again. */
type View = (place: Place, signal: AbortSignal, identity: Identity) => Promise<Drawing>;
type Drawing = { title: string; draw: (place: Place) => Content };
