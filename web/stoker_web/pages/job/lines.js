// Lines of a log. While the user has scrolled up from a live end, it keeps still and holds the news back.
export default {
  props: { lines: { type: Array, default: () => [] }, restAt: String, mark: String, areLinks: Boolean },
  emits: ["open"],
  data: () => ({ shown: [], wasFollowing: false }),
  mounted() {
    this.take();
  },
  watch: {
    lines() {
      this.take();
    },
  },
  methods: {
    isAtEnd() {
      return this.$el.scrollHeight - this.$el.scrollTop - this.$el.clientHeight < 24;
    },
    take() {
      const isFollowing = this.restAt === "following";
      if (isFollowing && this.wasFollowing && !this.isAtEnd()) return;
      const hasMoved = this.lines[0]?.[0] !== this.shown[0]?.[0] || isFollowing !== this.wasFollowing;
      this.shown = this.lines;
      this.wasFollowing = isFollowing;
      if (isFollowing || hasMoved) {
        this.$nextTick(() => (this.$el.scrollTop = this.restAt === "start" ? 0 : this.$el.scrollHeight));
      }
    },
    onScroll() {
      if (this.shown !== this.lines && this.isAtEnd()) this.take();
    },
    // What is to be marked is at the odd places.
    parts(text) {
      return this.mark ? text.split(new RegExp(`(${this.mark.replace(/[^\w\u0080-\uffff]/g, "\\$&")})`, "i")) : [text];
    },
  },
  template: `
    <div class="lines" role="log" aria-live="off" tabindex="0" @scroll="onScroll">
      <component :is="areLinks ? 'button' : 'div'" v-for="[offset, text] in shown" :key="offset"
        @click="areLinks && $emit('open', offset)">
        <template v-for="(part, index) in parts(text)">
          <mark v-if="index % 2">{{ part }}</mark>
          <template v-else>{{ part }}</template>
        </template>
      </component>
    </div>`,
};
