export default {
  props: { nodes: Array, pages: Array },
  data: () => ({ looks: { u: "In use", i: "Held but idle", f: "Free", t: "In trouble" } }),
  template: `
    <div class="gpus">
      <nav v-if="pages.length" class="gpu-map" aria-label="Pages of GPUs">
        <a v-for="page in pages" :href="page.url" :title="page.label" :aria-label="page.label"
          :aria-current="page.is_current ? 'page' : null">
          <i v-for="look in page.looks" :data-look="look"></i>
        </a>
      </nav>
      <p v-if="pages.length" class="gpu-key muted">
        <span v-for="(label, look) in looks"><i :data-look="look"></i>{{ label }}</span>
      </p>
      <section v-for="node in nodes" :key="node.name" :aria-label="node.name" :style="{ '--count': node.gpus.length }">
        <h3>{{ node.name }} <span class="muted">{{ [...new Set(node.gpus.map((gpu) => gpu.type))].join(", ") }}</span></h3>
        <ul>
          <li v-for="gpu in node.gpus" :key="gpu.index" class="gpu" :data-look="gpu.look[0]">
            <div class="gpu-top"><span class="muted">GPU {{ gpu.index }}</span><b v-if="gpu.load !== null">{{ gpu.load }}%</b></div>
            <a v-for="owner in gpu.owners" :key="owner.job" :href="owner.url || null">
              {{ owner.user }} <span class="muted">{{ owner.job }}</span>
            </a>
            <span v-if="!gpu.owners.length" class="gpu-vacancy">{{ gpu.vacancy }}</span>
            <small :title="gpu.note">{{ gpu.note }}</small>
            <div class="gpu-load" :style="{ width: (gpu.load ?? 0) + '%' }"></div>
          </li>
        </ul>
      </section>
    </div>`,
};
