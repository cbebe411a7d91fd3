export default {
  props: { label: String, columns: Array, rows: Array },
  emits: ["act"],
  computed: {
    hasActions() {
      return this.rows.some((row) => row.actions.length);
    },
    hasChecks() {
      return this.rows.some((row) => row.is_checked !== null);
    },
  },
  methods: {
    kind(index) {
      return { number: this.columns[index].is_number, minor: this.columns[index].is_minor };
    },
  },
  template: `
    <div class="table" role="region" :aria-label="label" tabindex="0">
      <table>
        <thead>
          <tr>
            <th v-if="hasChecks" scope="col" aria-label="Selected"></th>
            <th v-for="(column, index) in columns" scope="col" :class="kind(index)" :aria-sort="column.sort || null">
              <component :is="column.url ? 'a' : 'span'" :href="column.url || null">{{ column.label }}</component>
            </th>
            <th v-if="hasActions" scope="col" aria-label="Actions"></th>
          </tr>
        </thead>
        <tbody>
          <tr v-for="row in rows" :key="row.key">
            <td v-if="hasChecks" class="check">
              <input v-if="row.is_checked !== null" type="checkbox" :checked="row.is_checked"
                :aria-label="'Select ' + row.key" @change="$emit('act', 'Select', row.key)">
            </td>
            <td v-for="(cell, index) in row.cells" :class="kind(index)" :title="cell.text?.length > 30 ? cell.text : null">
              <component :is="cell.url ? 'a' : 'span'" :href="cell.url" :class="cell.tone && ['badge', cell.tone]">
                {{ cell.text }}
              </component>
              <span v-if="cell.remark" class="remark">{{ cell.remark }}</span>
            </td>
            <td v-if="hasActions" class="actions">
              <button v-for="action in row.actions" :key="action" :aria-label="action + ' ' + row.key"
                @click="$emit('act', action, row.key)">{{ action }}</button>
            </td>
          </tr>
        </tbody>
      </table>
    </div>`,
};
