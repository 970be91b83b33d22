// Grafana's dashboard type, narrowed: Grafana leaves a panel's options open, and types them per plugin.
import type * as grafana from "@grafana/schema";
import type * as heatmap from "@grafana/schema/dist/esm/raw/composable/heatmap/panelcfg/x/HeatmapPanelCfg_types.gen";
import type * as stat from "@grafana/schema/dist/esm/raw/composable/stat/panelcfg/x/StatPanelCfg_types.gen";
import type * as table from "@grafana/schema/dist/esm/raw/composable/table/panelcfg/x/TablePanelCfg_types.gen";
import type * as timeseries from "@grafana/schema/dist/esm/raw/composable/timeseries/panelcfg/x/TimeSeriesPanelCfg_types.gen";

/** `T` as JSON spells it, with each string enum replaced by its values. */
type Json<T> = T extends string ? `${T}` : T extends object ? { [K in keyof T]: Json<T[K]> } : T;

type Replace<T, Fields> = Omit<T, keyof Fields> & Fields;

/** The package has no type for a Prometheus query, so this lists the fields in use. */
interface Query extends grafana.DataQuery {
  expr: string;
  format?: "table" | "heatmap";
  instant?: boolean;
  legendFormat?: string;
}

type Property<T, Prefix extends string> = {
  [K in keyof T & string]: { id: `${Prefix}${K}`; value: T[K] };
}[keyof T & string];

type Panel<Type, Options, Custom> = Replace<
  grafana.Panel,
  {
    type: Type;
    title: string;
    description: string;
    targets: Query[];
    options: Partial<Options>;
    fieldConfig: {
      defaults: Replace<grafana.FieldConfig, { custom?: Partial<Custom> }>;
      overrides: {
        matcher: grafana.MatcherConfig;
        properties: (Property<grafana.FieldConfig, ""> | Property<Custom, "custom.">)[];
      }[];
    };
  }
>;

type AnyPanel =
  | grafana.RowPanel
  | Panel<"heatmap", heatmap.Options, heatmap.FieldConfig>
  | Panel<"stat", stat.Options, Record<string, never>>
  | Panel<"table", table.Options, table.FieldConfig>
  | Panel<"timeseries", timeseries.Options, timeseries.FieldConfig>;

export type Dashboard = Json<Replace<grafana.Dashboard, { panels: AnyPanel[] }>>;
